
/* Cursors that are only ever asked whether they are at their end. */

struct bytes_left {
	u8 *next, *end;
};

static u8 *next_byte(struct bytes_left *left)
{
	return left->next == left->end ? 0 : left->next++;
}

IDIOM(iterator_with_escapes)
{
	struct bytes_left left = { s->bytes, s->bytes + s->kind };
	u32 sum = 0;
	for (u8 *byte; (byte = next_byte(&left)); sum += *byte)
		if (*byte == 2 && !(byte = next_byte(&left)))
			return -1;
	return sum;
}

IDIOM(iterator_in_phases)
{
	struct bytes_left left = { s->bytes, s->bytes + s->kind };
	u32 sum = 0;
	u8 *byte;
	while ((byte = next_byte(&left)) && *byte < 2)
		;
	while ((byte = next_byte(&left)) && *byte != 3)
		sum += *byte;
	byte = next_byte(&left);
	return byte ? sum + *byte : sum;
}

IDIOM(words_in_pairs)
{
	u32 *word = s->words, *last = word + (s->kind & 15), sum = 0;
	while (word != last) {
		u32 first = *word++;
		if (word == last)
			break;
		sum += first * *word++;
	}
	return sum;
}

IDIOM(escapes_backwards)
{
	u8 *p = s->bytes + (s->kind & 63);
	u32 sum = 0;
	while (p != s->bytes) {
		u8 byte = *--p;
		if (byte == 2) {
			if (p == s->bytes)
				return -1;
			byte = *--p;
		}
		sum += byte;
	}
	return sum;
}

IDIOM(escapes_in_packet)
{
	u32 sum = 0;
	if (data + 100 < end)
		return 9;
	for (u8 *p = data; p != end; p++) {
		if (*p == 2 && ++p == end)
			return -1;
		sum += *p;
	}
	return sum;
}

IDIOM(resumed_machine)
{
	u8 *p = s->bytes, *last = p + (s->length & 127);
	u32 number = s->count, state = s->kind & 3;
	if (p == last)
		return 0;
	switch (state) {
	between:
		state = 1;
		if (++p == last)
			break;
	case 1:
		if (*p == 1)
			goto word;
		if (*p < 10)
			goto digit;
		goto between;
	word:
		state = 2;
		if (++p == last)
			break;
	case 2:
		if (*p == 2)
			goto digit;
		if (*p < 20)
			goto word;
		goto between;
	digit:
		state = 3;
		number = number * 10 + *p;
		if (++p == last)
			break;
	case 3:
		if (*p == 3)
			goto word;
		if (*p < 30)
			goto digit;
	}
	s->count = number;
	s->kind = state;
	return p - s->bytes;
}

IDIOM(iterator_backwards)
{
	struct bytes_left left = { s->bytes, s->bytes + s->kind };
	u32 hash = 0;
	while (left.next != left.end)
		hash = hash * 3 + *--left.end;
	return hash;
}

IDIOM(iterator_over_a_suffix)
{
	u32 sum = 0;
	for (u64 *p = s->totals + (s->kind & 31); p != s->totals + 32; p++)
		sum += *p;
	return sum;
}

struct triple {
	u32 key, low, high;
};

IDIOM(records_backwards)
{
	struct triple *first = (struct triple *)s->bytes, *p = first + s->kind % 22u;
	while (p != first)
		if ((--p)->key == 1)
			return p->high;
	return 0;
}

IDIOM(records_to_the_last)
{
	struct triple *first = (struct triple *)s->totals;
	u32 sum = 0;
	for (struct triple *p = first + s->kind % 21u; p != first + 21; p++)
		sum += p->high;
	return sum;
}

IDIOM(iterator_skips_values)
{
	struct bytes_left left = { s->bytes, s->bytes + s->kind };
	u32 sum = 0;
	for (u8 *length; (length = next_byte(&left));) {
		u64 skipped = *length;
		if (skipped >= left.end - left.next)
			return -1;
		left.next += skipped;
		sum += *left.next++;
	}
	return sum;
}

IDIOM(trimmed_at_both_ends)
{
	char *first = s->name, *last = first + (s->kind & 31);
	u32 hash = 0;
	while (first != last && *first < 2)
		first++;
	while (last != first && last[-1] < 2)
		last--;
	for (; first != last; first++)
		hash = hash * 3 + *first;
	return hash;
}

IDIOM(split_by_pointers)
{
	u8 *field = s->bytes, *last = field + (s->kind & 63);
	for (int count = 0;; count++) {
		u8 *p = field;
		while (p != last && *p != 1)
			p++;
		if (count < 16)
			s->words[count] = p - field;
		if (p == last)
			return count;
		field = p + 1;
	}
}

IDIOM(slice_of_the_packet)
{
	u64 length = end - data, value = 0;
	if (length < 4)
		return -1;
	struct bytes_left left = { data + 4, data + 4 + (length - 4) };
	u8 *byte;
	for (int shift = 0; shift < 35; shift += 7) {
		if (!(byte = next_byte(&left)))
			return -2;
		value |= (u64)(*byte & 127) << shift;
		if (!(*byte & 2))
			break;
	}
	return (byte = next_byte(&left)) ? value + *byte : value;
}

IDIOM(payload_is_summed)
{
	u64 length = end - data < 128 ? end - data : 128;
	if (length < 15)
		return 0;
	u64 header = 14 + (data[14] & 15) * 4;
	if (header > length)
		return -1;
	struct bytes_left left = { data + header, data + header + (length - header) };
	u32 sum = 0;
	for (u8 *byte; (byte = next_byte(&left));)
		sum += *byte;
	return sum;
}

IDIOM(packet_backwards)
{
	u64 length = end - data;
	u32 hash = 0;
	if (length > 100)
		length = 100;
	for (u8 *p = data + length; p != data;)
		hash = hash * 3 + *--p;
	return hash;
}

/* As Rust's `binary_search` is written. */
IDIOM(size_is_halved)
{
	u64 size = s->kind, base = 0;
	if (size == 0 || size > 32)
		return -1;
	while (size > 1) {
		u64 half = size / 2;
		base = s->totals[base + half] > s->count ? base : base + half;
		size -= half;
	}
	return s->totals[base] == s->count;
}
