/* More such programs, which are safe by how two variables are related. */

/* Shares and multiples. */

IDIOM(share_is_a_bucket)
{
	if (s->head >= s->count)
		return 0;
	return ++s->totals[(u64)s->head * 32 / s->count];
}

IDIOM(bucket_lies_between_two_limits)
{
	u32 low = s->words[0], high = s->words[1], sample = s->words[2];
	if (sample < low || sample >= high)
		return 0;
	return ++s->totals[(sample - low) * 32 / (high - low)];
}

IDIOM(index_is_rounded_down_to_a_stride)
{
	u32 at = s->kind, stride = s->length;
	if (!stride)
		return 0;
	return s->bytes[at / stride * stride] + s->bytes[at - at % stride];
}

IDIOM(record_is_one_of_those_that_fit)
{
	u32 size = s->kind, index = s->head;
	if (!size || index >= sizeof s->bytes / size)
		return 0;
	return s->bytes[index * size];
}

/* One test for two numbers. */

IDIOM(union_of_two_indices_is_checked)
{
	u32 row = s->count, column = s->head;
	if ((row | column) >= 16)
		return 0;
	return s->bytes[row * 16 + column];
}

IDIOM(greater_of_two_indices_is_checked)
{
	u32 from = s->count, to = s->head;
	if ((from > to ? from : to) >= 16)
		return 0;
	return s->words[to] = s->words[from];
}

/* Windows and rings. */

IDIOM(number_lies_in_a_window)
{
	u32 base = s->head, number = s->count;
	if (number < base || number >= base + 32)
		return 0;
	return ++s->totals[number - base];
}

IDIOM(short_range_is_walked)
{
	u32 first = s->head, last = s->count;
	if (last - first > 16)
		return 0;
	for (u32 port = first; port != last; port++)
		s->words[port - first] = port;
	return 1;
}

IDIOM(tail_catches_up_with_the_head)
{
	u32 head = s->head, tail = s->count, sum = 0;
	if (head - tail > 16)
		tail = head - 16;
	while (tail != head)
		sum += s->words[tail++ & 15];
	return sum;
}

IDIOM(ring_is_drained_by_a_mask)
{
	u32 head = s->head & 15, sum = 0;
	for (u32 tail = s->count & 15; tail != head; tail = (tail + 1) & 15)
		sum += s->words[tail];
	return sum;
}

IDIOM(ring_is_drained_by_a_remainder)
{
	u32 head = s->head % 10, sum = 0;
	for (u32 tail = s->count % 10; tail != head; tail = (tail + 1) % 10)
		sum += s->words[tail];
	return sum;
}

IDIOM(ring_is_drained_by_a_test)
{
	u32 head = s->head, tail = s->count, sum = 0;
	if (head >= 12 || tail >= 12)
		return 0;
	while (tail != head) {
		sum += s->words[tail];
		if (++tail == 12)
			tail = 0;
	}
	return sum;
}

/* Uneven steps. */

IDIOM(prefix_is_summed_in_a_fenwick_tree)
{
	int sum = 0;
	for (int at = s->kind; at > 0; at -= at & -at)
		sum += s->bytes[at];
	return sum;
}

IDIOM(tokens_are_taken_in_portions)
{
	u32 left = s->kind, turns = 0;
	while (left) {
		u32 portion = left < 32 ? left : 32;
		s->words[turns++ & 15] = portion;
		left -= portion;
	}
	return turns;
}

/* Loops with several ways in or round. */

IDIOM(digits_of_either_number_are_counted)
{
	u32 number = s->words[0], digits = 0;
	if (s->kind & 1)
		number = s->words[1];
	while (number) {
		number /= 10;
		digits++;
	}
	return digits;
}

IDIOM(span_is_read_after_an_optional_step)
{
	u32 length = s->kind & 63, sum = 0;
	if (data + length > end)
		return 0;
	if (s->step & 1)
		sum = 7;
	u32 i = 0;
	while (i != length) {
		if (data[i] < 2) {
			i++;
			continue;
		}
		sum += data[i++];
	}
	return sum;
}

IDIOM(pointer_and_count_move_by_one_or_two)
{
	u32 left = s->kind & 31, sum = 0;
	u8 *at = (u8 *)s->totals + 224;
	while (left >= 2) {
		if (*at & 1) {
			sum += at[1];
			at += 2;
			left -= 2;
		} else {
			at++;
			left--;
		}
	}
	return sum;
}

/* Arrays with just one element for each turn. */

IDIOM(matches_fill_an_array)
{
	u8 found[16] = {};
	int count = 0;
	for (int i = 0; i < 16; i++)
		if (s->words[i] & 1)
			found[count++] = i;
	copy(s->name, sizeof found, found);
	return count;
}

IDIOM(set_bits_fill_an_array)
{
	int count = 0;
	for (u32 bits = s->words[0], at = 0; bits; bits >>= 1, at++)
		if (bits & 1)
			s->totals[count++] = at;
	return count;
}

IDIOM(digits_fill_an_array)
{
	u8 digits[10] = {};
	int count = 0;
	for (u32 number = s->words[0]; number; number /= 10)
		digits[count++] = number % 10;
	copy(s->name, sizeof digits, digits);
	return count;
}

/* Counters that wrap. */

IDIOM(byte_goes_round_its_ring)
{
	u8 tail = s->kind, head = s->length;
	int sum = 0;
	while (tail != head)
		sum += s->bytes[tail++];
	return sum;
}

IDIOM(count_down_ends_by_wrapping)
{
	u32 count = s->count, sum = 0;
	if (count > 16)
		return 0;
	for (u32 i = count - 1; i < count; i--)
		sum += s->words[i];
	return sum;
}

/* Records whose size is a variable. */

IDIOM(matrix_is_summed)
{
	u32 rows = s->count, columns = s->head, sum = 0;
	if (rows > 16 || columns > 16 || rows * columns > 32)
		return 0;
	for (u32 row = 0; row < rows; row++)
		for (u32 column = 0; column < columns; column++)
			sum += s->totals[row * columns + column];
	return sum;
}

IDIOM(product_is_checked_in_64_bits)
{
	u32 count = s->count, size = s->head, index = s->kind;
	if ((u64)count * size > 256 || index >= count || size < 2)
		return 0;
	return ((u8 *)s->totals)[(u64)index * size + 1];
}

IDIOM(pointer_moves_by_the_size)
{
	u32 count = s->kind, size = s->bytes[0], sum = 0;
	if (size < 4 || count * size > sizeof s->totals)
		return 0;
	u8 *record = (u8 *)s->totals;
	for (u32 i = 0; i < count; i++, record += size)
		sum += record[3];
	return sum;
}

IDIOM(packet_gives_a_count_and_a_size)
{
	if (data + 2 > end)
		return 0;
	u8 count = data[0] & 7, size = data[1] & 15, *record = data + 2;
	if (size < 2 || record + count * size > end)
		return 0;
	int sum = 0;
	for (int i = 0; i < count; i++, record += size)
		sum += record[1];
	return sum;
}

IDIOM(count_of_records_is_a_quotient)
{
	u32 size = s->kind & 15, length = s->length & 127, sum = 0;
	if (size < 4 || data + length > end)
		return 0;
	for (u32 i = 0; i < length / size; i++)
		sum += data[i * size + 3];
	return sum;
}

/* Lengths that are narrowed. */

IDIOM(length_of_the_packet_has_16_bits)
{
	u16 length = end - data;
	int sum = 0;
	for (u16 i = 0; i < length && i < 64; i++)
		sum += data[i];
	return sum;
}

IDIOM(length_is_cut_to_what_is_left)
{
	if (data + 2 > end)
		return 0;
	u8 *at = data + 2;
	int length = data[1], sum = 0;
	if (length > end - at)
		length = end - at;
	while (length-- > 0)
		sum += *at++;
	return sum;
}

/* Sizes in bits and bytes. */

IDIOM(prefix_ends_within_a_byte)
{
	u32 bits = s->kind;
	if (bits > 128 || data + 16 > end)
		return 0;
	for (u32 i = 0; i < bits / 8; i++)
		if (data[i] != s->bytes[i])
			return 1;
	if (bits % 8)
		return (data[bits / 8] ^ s->bytes[bits / 8]) >> (8 - bits % 8);
	return 2;
}

IDIOM(field_of_the_packet_is_compared_and_copied)
{
	u32 size = s->kind;
	if (size > sizeof s->name || data + 2 + size > end)
		return 0;
	if (!__builtin_memcmp(data + 2, s->name, size))
		return 1;
	__builtin_memcpy(s->name, data + 2, size);
	__builtin_memset(s->name + size, 0, sizeof s->name - size);
	return 2;
}
