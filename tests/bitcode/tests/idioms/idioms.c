/* Safe programs, as someone writes them who has never met the verifier. None changes its packet. */

/* A counter or an index in a slot whose address a helper gets. */

IDIOM(key_counts_up)
{
	int found = 0;
	for (u32 key = 0; key < 20; key++)
		found += lookup(&states, &key) != 0;
	return found;
}

IDIOM(key_counts_down)
{
	u32 key = 8;
	while (key--)
		s->words[key] += lookup(&states, &key) ? 1 : 2;
	return 0;
}

IDIOM(length_is_in_the_buffer)
{
	struct { u32 length; u8 bytes[60]; } event = {};
	event.length = s->length;
	if (event.length > 60)
		event.length = 60;
	copy(event.bytes, event.length, s->bytes);
	copy(s->totals, 4 + event.length, &event);
	return 0;
}

IDIOM(count_is_before_its_array)
{
	struct { u32 count, items[8]; } list = {};
	for (int i = 0; i < 16; i++)
		if (s->words[i] && list.count < 8)
			list.items[list.count++] = i;
	copy(s->bytes, sizeof list, &list);
	return 0;
}

NOINLINE int get_index(struct state *s, u32 *index)
{
	if (s->count >= 16)
		return -1;
	*index = s->count;
	return 0;
}

IDIOM(index_is_an_out_parameter)
{
	u32 index;
	return get_index(s, &index) ? 0 : ++s->words[index];
}

/* A bound on what a map value holds. */

IDIOM(head_is_reset)
{
	if (s->head >= 16)
		s->head = 0;
	s->words[s->head] = 7;
	return s->head++;
}

IDIOM(stack_is_popped)
{
	if (s->count == 0 || s->count > 16)
		return -1;
	s->count--;
	return s->words[s->count];
}

IDIOM(two_arrays_are_pushed)
{
	if (s->count >= 16)
		return -1;
	s->words[s->count] = 1;
	s->totals[s->count] = 2;
	return ++s->count;
}

/* Ranges that the verifier does not work out. */

IDIOM(logarithm)
{
	if (s->words[0])
		s->totals[31 - __builtin_clz(s->words[0])]++;
	if (s->words[1])
		s->totals[__builtin_ctz(s->words[1])]++;
	return s->words[__builtin_popcount(s->kind)];
}

IDIOM(index_comes_from_a_table)
{
	static const u8 narrow[4] = { 3, 9, 20, 31 };
	static const u32 wide[3] = { 15, 0, 4 };
	s->totals[narrow[s->count & 3]]++;
	return s->words[wide[s->head % 3]];
}

IDIOM(odd_byte_is_last)
{
	u32 length = s->length;
	return length <= 256 && length & 1 ? s->bytes[length - 1] : -1;
}

IDIOM(limit_is_checked_later)
{
	u32 count = s->count, index = s->head;
	return index >= count || count > 16 ? -1 : s->words[index];
}

IDIOM(difference_is_an_index)
{
	u32 from = s->count, to = s->head;
	return from > to || to > 15 ? -1 : s->words[to - from];
}

static long add_index(u32 index, void *context)
{
	(*(struct state **)context)->words[index] += index;
	return 0;
}

IDIOM(callback_trusts_its_index)
{
	loop(s->count < 16 ? s->count : 16, add_index, &s, 0);
	return 0;
}

/* Loops that compare pointers. */

IDIOM(pointer_rises)
{
	u32 sum = 0;
	for (u32 *at = s->words, *last = at + (s->count & 15); at < last; at++)
		sum += *at;
	return sum;
}

IDIOM(pointer_falls)
{
	for (u32 *at = s->words + 15; at > s->words; at--)
		*at = at[-1];
	return 0;
}

IDIOM(pointer_gives_a_length)
{
	char *at = s->name;
	while (at < s->name + 31 && *at)
		at++;
	return s->totals[at - s->name]++;
}

NOINLINE u32 sum_of(u32 *at, u32 count)
{
	u32 sum = 0;
	for (u32 *last = at + count; at < last; at++)
		sum += *at;
	return sum;
}

IDIOM(pointer_is_a_parameter)
{
	return sum_of(s->words, 16) - sum_of(s->words + 1, s->count & 7);
}

/* Checks of the packet in other forms than `pointer + size > end`. */

IDIOM(length_is_checked)
{
	return end - data < 34 ? -1 : data[33];
}

IDIOM(rest_is_checked)
{
	if (data + 15 > end)
		return -1;
	u8 *next = data + 14 + (data[14] & 15) * 4;
	return end - next < 8 ? -2 : next[7];
}

IDIOM(length_counts_down)
{
	long left = end - data - 14;
	if (left < 20)
		return -1;
	int header = (data[14] & 15) * 4;
	return left < header + 8 ? -2 : data[14 + header + 7];
}

IDIOM(packet_is_copied)
{
	u32 length = end - data;
	if (length > 64)
		length = 64;
	for (u32 i = 0; i < length; i++)
		s->bytes[i] = data[i];
	return length;
}

IDIOM(last_byte)
{
	u32 length = end - data;
	return length < 4 || length > 1500 ? -1 : data[length - 1];
}

struct slice {
	u8 *start;
	u64 length;
};

static int get(struct slice slice, u64 index)
{
	return index < slice.length ? slice.start[index] : -1;
}

static struct slice skip(struct slice slice, u64 count)
{
	if (count > slice.length)
		count = slice.length;
	return (struct slice){ slice.start + count, slice.length - count };
}

IDIOM(packet_is_a_slice)
{
	struct slice packet = { data, end - data };
	return get(packet, 12) + get(skip(packet, 14), 9);
}

IDIOM(end_is_moved)
{
	return data > end - 34 ? -1 : data[33];
}

IDIOM(options_have_their_own_end)
{
	if (data + 14 > end)
		return -1;
	u8 *option = data + 14, *last = option + (data[13] & 15) * 4;
	if (last > end)
		return -2;
	for (int i = 0; i < 6 && option + 2 <= last; i++) {
		if (option[0] == 2 && option + 4 <= last)
			return option[3];
		option += 2 + (option[1] & 3);
	}
	return 0;
}

IDIOM(span_is_checked_once)
{
	u32 length = data + 1 > end ? 0 : data[0], sum = 0;
	if (data + 1 + length > end)
		return -1;
	for (u32 i = 0; i < length; i++)
		sum += data[1 + i];
	return sum;
}

IDIOM(span_is_read_in_pairs)
{
	u32 length = data + 1 > end ? 0 : (data[0] & 15) * 4, sum = 0;
	if (data + length > end)
		return -1;
	for (u32 i = 0; i < length / 2; i++)
		sum += data[2 * i] << 8 | data[2 * i + 1];
	return sum;
}

IDIOM(span_is_read_backwards)
{
	int length = s->kind;
	if (data + length > end)
		return -1;
	for (int i = length - 1; i >= 0; i--)
		if (data[i] == 2)
			return i;
	return -2;
}

IDIOM(span_is_walked_while_some_is_left)
{
	u32 left = s->kind, sum = 0;
	if (data + left > end)
		return -1;
	while (left--)
		sum += *data++;
	return sum;
}

IDIOM(span_ends_at_an_equality)
{
	u32 length = s->kind, sum = 0;
	if (data + length > end)
		return -1;
	for (u32 i = 0; i != length; i++)
		sum += data[i];
	return sum;
}

IDIOM(span_is_cut_to_its_buffer)
{
	u32 length = s->kind;
	if (data + length > end)
		return -1;
	u32 copied = length < 32 ? length : 32;
	for (u32 i = 0; i < copied; i++)
		s->name[i] = data[i];
	return copied;
}

IDIOM(field_lies_within_a_span)
{
	u32 length = s->kind, at = s->name[0] & 63;
	if (data + length > end || at + 4 > length)
		return -1;
	return data[at + 3];
}

IDIOM(labels_follow_each_other)
{
	u32 at = 2, sum = 0;
	for (int label = 0; label < 2; label++) {
		if (data + at + 1 > end)
			return -1;
		u32 length = data[at++];
		if (!length || length > 15 || data + at + length > end)
			break;
		for (u32 i = 0; i < length; i++)
			sum += data[at + i];
		at += length;
	}
	return sum;
}

IDIOM(ends_are_compared)
{
	u32 count = s->kind;
	if (count > 32)
		return -1;
	for (u32 i = 0; i < count / 2; i++)
		s->totals[i] += s->totals[count - 1 - i];
	return 0;
}

IDIOM(sum_of_two_is_checked)
{
	u32 a = s->kind, b = s->length;
	return a + b < 32 ? s->totals[a] + s->totals[b] + s->totals[b + a] : -1;
}

IDIOM(size_in_bytes_is_checked)
{
	u32 count = s->kind;
	if (count * 8 > sizeof s->totals)
		return -1;
	for (u32 i = 0; i < count; i++)
		s->totals[i] = i;
	return 0;
}

IDIOM(quotient_is_checked)
{
	u32 index = s->count;
	return index / 8 < 4 ? s->totals[index] : -1;
}

const volatile u32 buckets = 24;

IDIOM(divisor_is_set_by_the_loader)
{
	return s->totals[s->head % buckets]++;
}

IDIOM(slice_shrinks_in_a_loop)
{
	struct slice rest = { data, end - data };
	for (int i = 0; i < 5; i++) {
		int length = get(rest, 1);
		u64 size = 2 + length;
		if (length < 0 || size > rest.length)
			return i;
		rest = (struct slice){ rest.start + size, rest.length - size };
	}
	return rest.length;
}

IDIOM(offset_rises_as_what_is_left_falls)
{
	u32 at = 0, left = end - data;
	for (int i = 0; i < 4 && left >= 2; i++) {
		u32 length = data[at + 1];
		if (length < 2 || length > left)
			break;
		at += length;
		left -= length;
	}
	return at;
}

IDIOM(last_word)
{
	u64 length = end - data;
	return length < 4 || length > 1500 ? -1 : *(u32 *)(data + length - 4);
}

IDIOM(padded_length_is_checked)
{
	u32 length = s->kind, sum = 0;
	if (data + ((length + 3) & ~3) > end)
		return -1;
	for (u32 i = 0; i < length; i++)
		sum += data[i];
	return sum;
}

static int read_word(u8 *data, u8 *end, u32 at)
{
	if (data + at + 4 > end)
		return 0;
	return data[at] << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3];
}

IDIOM(callee_checks_and_reads_at_an_offset)
{
	u32 word = read_word(data, end, s->kind);
	word += read_word(data, end, word & 15);
	word += read_word(data, end, word & 31);
	return word + read_word(data, end, word & 63);
}

IDIOM(header_is_taken_from_a_length)
{
	if (s->count <= 2)
		return -1;
	u32 length = s->count - 2;
	return s->totals[(length < 32 ? length : 32) - 1];
}

IDIOM(test_comes_after_the_step)
{
	u32 count = s->count, i = 0;
	if (count == 0 || count > 32)
		return -1;
	do
		s->totals[i]++;
	while (++i != count);
	return 0;
}

IDIOM(rows_have_a_variable_width)
{
	u32 width = s->kind, height = s->length, sum = 0;
	if (width > 4 || height > 8)
		return -1;
	for (u32 y = 0; y < height; y++)
		for (u32 x = 0; x < width; x++)
			sum += s->totals[y * width + x];
	return sum;
}

static u8 primes[] = { 2, 3, 5, 7, 11 };

IDIOM(local_is_initialised_with_an_address)
{
	struct slice table = { primes, sizeof primes };
	return get(table, s->kind);
}

IDIOM(matches_are_counted)
{
	int spaces = 0, high = 0;
	for (int i = 0; i < 256; i++) {
		if (s->bytes[i] == 2)
			spaces++;
		high += s->bytes[i] > 127;
	}
	return spaces > 10 && high * 100 / 256 < 30;
}

IDIOM(matches_are_a_bitmap)
{
	u64 found = 0;
	for (int i = 0; i < 64; i++)
		if (s->bytes[i] > s->kind)
			found |= 1ull << i;
	s->totals[0] = found;
	return found > s->head << 8 ? 1 : 2;
}

#define RULE(i) \
	if (s->bytes[i] > s->name[(i) % 32]) \
		score += (i) * (i) + 3;
#define RULES(i) RULE(i) RULE(i + 1) RULE(i + 2) RULE(i + 3) RULE(i + 4) RULE(i + 5) RULE(i + 6) RULE(i + 7)

IDIOM(rules_add_to_a_score)
{
	int score = 0;
	RULES(0) RULES(8) RULES(16) RULES(24) RULES(32)
	return score > 9000 ? 1 : 2;
}

IDIOM(last_match_is_an_index)
{
	int last = -1;
	for (int i = 0; i < 255; i++)
		if (s->bytes[i] == 1)
			last = i;
	return last < 0 ? -1 : s->bytes[last + 1];
}

IDIOM(bytes_are_filtered_in_place)
{
	u32 kept = 0;
	for (int i = 0; i < 256; i++)
		if (s->bytes[i] > 1)
			s->bytes[kept++] = s->bytes[i];
	return kept;
}

IDIOM(depth_ends_the_loop_early)
{
	int depth = 0;
	for (int i = 0; i < 256; i++) {
		depth += (s->bytes[i] > 2) - (s->bytes[i] == 0);
		if (depth < 0)
			return i;
	}
	return depth > 100;
}

IDIOM(count_chooses_an_atomic_bucket)
{
	u32 count = 0;
	for (int i = 0; i < 250; i++)
		if (s->bytes[i] & 1)
			count++;
	__sync_fetch_and_add(&s->totals[count / 8], 1);
	return 0;
}

/* These two load only while the verifier remembers which path it took. */
IDIOM(flag_says_that_the_packet_was_checked)
{
	u32 flags = data + 34 <= end;
	for (int i = 1; i < 7; i++)
		if (s->bytes[i] > 2)
			flags |= 1 << i;
	return flags & 1 ? data[23] : flags;
}

IDIOM(count_says_that_a_pointer_is_set)
{
	u32 count = 0;
	u8 *last = 0;
	for (int i = 0; i < 8; i++)
		if (s->bytes[i] > 2) {
			count += i + 1;
			last = &s->bytes[i];
		}
	return count ? *last : -1;
}

static int last_of(const u8 *bytes, u8 wanted)
{
	int last = -1;
	for (int i = 0; i < 200; i++)
		if (bytes[i] == wanted || bytes[i] == wanted + 100 || bytes[i] == wanted + 200)
			last = i;
	return last;
}

IDIOM(function_returns_its_last_match)
{
	int slash = last_of(s->bytes, s->kind), dot = last_of(s->bytes + 1, 2), other = last_of(s->bytes + 2, s->head);
	if (slash < 0 || dot < slash)
		return other > 100;
	return s->bytes[slash] + s->bytes[dot];
}

IDIOM(flag_says_that_a_buffer_is_written)
{
	u8 copied[8];
	int found = 0;
	for (int i = 0; i < 64; i++)
		if (s->bytes[i] == 2) {
			copy(copied, 8, &s->bytes[i]);
			found = 1;
		}
	return found ? copied[3] : -1;
}

IDIOM(texts_are_appended)
{
	u8 *out = (u8 *)s->totals;
	int length = 0;
	for (int i = 0; i < 100 && s->bytes[i]; i++)
		out[length++] = s->bytes[i];
	out[length++] = '/';
	for (int i = 0; i < 32 && s->name[i]; i++)
		out[length++] = s->name[i];
	for (int i = 128; i < 200 && s->bytes[i]; i++)
		out[length++] = s->bytes[i];
	return length;
}

IDIOM(count_is_a_size_and_a_limit)
{
	u32 count = 0, sum = 0;
	for (int i = 0; i < 200; i++)
		count += s->bytes[i] > 2;
	copy(s->totals, count, s->bytes);
	for (u32 i = 0; i < count; i++)
		sum += s->bytes[i];
	return sum;
}

IDIOM(search_halves_a_large_range)
{
	u32 low = 0, high = 1 << 20;
	for (int turn = 0; turn < 21 && low < high; turn++) {
		u32 middle = (low + high) / 2;
		if (s->bytes[middle & 255] < s->kind)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

IDIOM(characters_have_several_lengths)
{
	int at = 0, characters = 0;
	for (; at < 250; characters++)
		at += s->bytes[at] < 2 ? 1 : s->bytes[at] < 20 ? 2 : 3;
	return characters > 120;
}

IDIOM(text_is_searched_for_another)
{
	for (int start = 0; start < 224; start++)
		for (int i = 0; i < 32; i++) {
			if (!s->name[i])
				return start;
			if (s->bytes[start + i] != s->name[i])
				break;
		}
	return -1;
}

IDIOM(two_indices_meet)
{
	int length = s->kind;
	if (length > 32)
		return -1;
	for (int i = 0, j = length - 1; i < j; i++, j--) {
		char kept = s->name[i];
		s->name[i] = s->name[j];
		s->name[j] = kept;
	}
	return 0;
}

IDIOM(count_starts_from_a_remainder)
{
	for (int left = s->count % 10; left > 0; left--)
		s->totals[0] += s->bytes[left];
	return 0;
}

IDIOM(count_starts_from_a_difference)
{
	u32 from = s->head, to = s->count;
	if (from > to || to > 20)
		return from;
	for (u32 left = to - from; left > 0; left--)
		s->totals[1] = s->totals[1] * 3 + 1;
	return to - from;
}

IDIOM(count_is_not_zero_at_first)
{
	u32 left = s->count;
	if (!left || left > 16)
		return left;
	do
		s->words[--left] = 7;
	while (left);
	return 0;
}

IDIOM(number_is_written_in_digits)
{
	u32 number = s->words[0], length = 0;
	do
		s->name[22 + length++] = '0' + number % 10;
	while (number /= 10);
	return length;
}

IDIOM(digits_of_a_signed_number_are_added)
{
	int sum = 0;
	for (long long number = s->totals[0]; number; number /= 7)
		sum += number % 7;
	return sum;
}

IDIOM(each_set_bit_is_visited)
{
	for (u32 bits = s->words[1]; bits; bits &= bits - 1)
		s->totals[__builtin_ctz(bits)]++;
	return 0;
}

/* What the optimiser rewrites between a check and its access. */

IDIOM(neighbours_of_a_checked_int)
{
	int index = s->number;
	if (index < 1 || index > 14)
		return 0;
	return s->words[index - 1] + s->words[index] + s->words[index + 1];
}

IDIOM(int_is_compared_with_a_size)
{
	int length = s->number;
	if (length >= sizeof s->name)
		return 0;
	copy(s->name, length, s->bytes);
	return s->name[length];
}

IDIOM(header_follows_a_header_of_any_length)
{
	u8 *first = data + 14;
	if (first + 20 > end)
		return 0;
	u8 *second = first + (first[0] & 7) * 4;
	if (second + 8 > end)
		return 1;
	return second[7] + s->bytes[second - first] + s->bytes[first - data];
}

IDIOM(narrowed_sum_is_an_index)
{
	int step = s->step;
	if (step < -4 || step > 4)
		return 0;
	u32 index = (s->totals[0] & 7) + 4 + step;
	return s->words[index];
}

IDIOM(local_table_is_larger_than_the_stack)
{
	u32 weights[160] = { 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, [159] = 941 };
	u8 kind = s->kind;
	return kind < 160 ? weights[kind] : 0;
}

/* Loops whose numbers move unevenly. */

IDIOM(checksum_is_folded)
{
	u64 sum = 0;
	for (int i = 0; i < 16; i++)
		sum += s->words[i];
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

IDIOM(checksum_has_any_length)
{
	u32 n = end - data, sum = 0;
	u8 *p = data;
	if (n > 128)
		return -1;
	while (n > 1) {
		sum += p[0] << 8 | p[1];
		p += 2;
		n -= 2;
	}
	if (n)
		sum += *p << 8;
	while (sum > 0xffff)
		sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

IDIOM(bucket_is_a_power_of_ten)
{
	u64 v = s->totals[2];
	u32 b = 0;
	while (v >= 10) {
		v /= 10;
		b++;
	}
	return ++s->totals[b + 12];
}

IDIOM(table_gives_the_next_state)
{
	static const u8 next[4][4] = {
		{ 0, 1, 2, 3 }, { 1, 1, 0, 2 }, { 3, 2, 1, 0 }, { 0, 0, 3, 3 }
	};
	u32 state = 0;
	for (int i = 0; i < 64; i++)
		state = next[state][s->bytes[i] & 3];
	return s->totals[28 + state];
}

IDIOM(heap_is_sifted)
{
	u32 n = s->count, i = 0;
	if (n > 32)
		n = 32;
	while (2 * i + 1 < n) {
		u32 c = 2 * i + 1;
		if (c + 1 < n && s->totals[c + 1] > s->totals[c])
			c++;
		if (s->totals[i] >= s->totals[c])
			break;
		u64 t = s->totals[i];
		s->totals[i] = s->totals[c];
		s->totals[c] = t;
		i = c;
	}
	return i;
}

IDIOM(pattern_has_any_length)
{
	u32 n = s->kind & 7;
	for (u32 i = 0; i + n <= 32; i++) {
		u32 j = 0;
		while (j < n && ((u8 *)s->totals)[224 + i + j] == s->name[j])
			j++;
		if (j == n)
			return i;
	}
	return -1;
}

IDIOM(search_is_binary)
{
	int lo = 0, hi = 31;
	while (lo <= hi) {
		int mid = (lo + hi) / 2;
		if (s->totals[mid] == s->count)
			return mid;
		if (s->totals[mid] < s->count)
			lo = mid + 1;
		else
			hi = mid - 1;
	}
	return -1;
}

IDIOM(buffer_is_filled_and_copied_bytewise)
{
	u8 buffer[128], kind = s->kind;
	for (int i = 0; i < 128; i++)
		buffer[i] = kind;
	for (int i = 0; i < 64; i++)
		buffer[i + 8] = s->bytes[i + 3];
	for (int i = 0; i < 16; i++)
		s->words[i] = 0;
	return buffer[s->head & 127];
}

IDIOM(parity_of_a_signed_number_is_tested)
{
	if (s->number % 4 == 1)
		return 1;
	return s->number % 2 ? 2 : s->step % 8 == 0;
}

IDIOM(days_are_spent_on_months)
{
	static const u8 month[12] = { 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 };
	u32 day = s->count % 365, m = 0;
	while (day >= month[m])
		day -= month[m++];
	return m * 100 + day;
}

IDIOM(common_divisor_is_found)
{
	u32 a = s->count, b = s->head;
	while (b) {
		u32 rest = a % b;
		a = b;
		b = rest;
	}
	return a;
}
