/* Loops over whole chunks and then the rest, and parsers that test only what is left. */

struct rest {
	u8 *p;
	u64 n;
};

static struct rest without(struct rest a, u64 k)
{
	return (struct rest){a.p + k, a.n - k};
}

static u32 little32(u8 *p)
{
	return p[0] | p[1] << 8 | p[2] << 16 | (u32)p[3] << 24;
}

static u32 big16(u8 *p)
{
	return p[0] << 8 | p[1];
}

IDIOM(narrow_rest_is_taken_in_three_sizes)
{
	u32 n = s->kind, i = 0, h = 0;
	u8 *b = (u8 *)s->totals;
	while (n - i >= 16) {
		h += little32(b + i) ^ little32(b + i + 12);
		i += 16;
	}
	while (n - i >= 4) {
		h ^= little32(b + i);
		i += 4;
	}
	while (n - i)
		h += b[i++];
	return h;
}

IDIOM(last_chunks_are_tested_one_by_one)
{
	u8 *p = (u8 *)s->totals, *e = p + s->kind;
	u32 h = 0;
	while ((u64)(e - p) >= 8) {
		h += little32(p + 4);
		p += 8;
	}
	if ((u64)(e - p) >= 4) {
		h ^= little32(p);
		p += 4;
	}
	if ((u64)(e - p) >= 2) {
		h += p[1];
		p += 2;
	}
	if (p != e)
		h += *p;
	return h;
}

IDIOM(packet_is_taken_in_two_sizes)
{
	u8 *p = data, *e = end;
	u32 h = 0;
	if (e - p > 200)
		return 0;
	while ((u64)(e - p) >= 4) {
		h += little32(p);
		p += 4;
	}
	while (p != e)
		h ^= *p++;
	return h;
}

IDIOM(triples_become_quadruples)
{
	u32 n = s->kind % 97, i = 0, o = 0;
	u8 *in = s->bytes, *out = (u8 *)s->totals + 124;
	for (; n - i >= 3; i += 3) {
		u32 v = in[i] << 16 | in[i + 1] << 8 | in[i + 2];
		out[o++] = v >> 18;
		out[o++] = v >> 12 & 63;
		out[o++] = v >> 6 & 63;
		out[o++] = v & 63;
	}
	if (n - i == 1) {
		out[o++] = in[i] >> 2;
		out[o++] = 64;
	} else if (n - i == 2) {
		out[o++] = in[i] >> 2;
		out[o++] = in[i + 1];
		out[o++] = 64;
	}
	return o;
}

IDIOM(even_length_is_taken_in_pairs)
{
	u64 n = s->kind;
	if (n % 2)
		return -1;
	u8 *b = (u8 *)s->totals;
	for (u64 i = 0; i != n; i += 2)
		s->bytes[i / 2] = b[i] << 4 | (b[i + 1] & 15);
	return n / 2;
}

IDIOM(words_follow_the_unaligned_start)
{
	u64 i = s->length % 16, n = i + s->kind % 200;
	u32 h = 0;
	u8 *b = (u8 *)s->totals;
	while (i != n && i % 4)
		h += b[i++];
	while (n - i >= 4) {
		h ^= *(u32 *)(b + i);
		i += 4;
	}
	while (i != n)
		h += b[i++];
	return h;
}

IDIOM(records_have_two_sizes)
{
	u32 i = 0, n = s->kind % 100, h = 0;
	u8 *b = (u8 *)s->totals + 156;
	while (i != n) {
		if (b[i] & 1) {
			if (n - i < 5)
				return -1;
			h += little32(b + i + 1);
			i += 5;
		} else
			i++;
	}
	return h;
}

IDIOM(narrow_length_is_tested_twice)
{
	u32 len = end - data;
	if (len < 14)
		return 0;
	if (big16(data + 12) < 8)
		return 1;
	if (len < 34)
		return 2;
	s->count = data[23];
	return data[14] + data[26] + data[33];
}

IDIOM(each_header_shortens_a_slice)
{
	struct rest a = {data, end - data};
	if (a.n < 14)
		return 0;
	if (big16(a.p + 12) < 8)
		return 1;
	a = without(a, 14);
	if (a.n < 20)
		return 2;
	u32 ihl = (a.p[0] & 15) * 4, proto = a.p[9];
	if (a.n < ihl)
		return 3;
	a = without(a, ihl);
	if (a.n < 8)
		return 4;
	return proto + big16(a.p) + big16(a.p + 2) + a.p[7];
}

IDIOM(each_header_tests_what_is_left)
{
	u8 *p = data;
	if (end - p < 14)
		return 0;
	p += 14;
	if (end - p < 20)
		return 1;
	p += (p[0] & 15) * 4;
	if (end - p < 8)
		return 2;
	return big16(p) + big16(p + 2) + p[7];
}

IDIOM(difference_of_words_limits_a_copy)
{
	u32 n = (u32)(long)end - (u32)(long)data;
	if (n > 64)
		n = 64;
	for (u64 i = 0; i < n; i++)
		s->bytes[192 + i] = data[i];
	return n;
}

IDIOM(length_is_kept_in_a_short)
{
	u16 n = end - data;
	if (n < 34)
		return 0;
	return data[33] + data[20] + s->totals[n >> 11];
}

IDIOM(words_of_an_empty_packet_are_equal)
{
	if ((u32)(long)data == (u32)(long)end)
		return 0;
	return data[0];
}

IDIOM(optional_headers_move_a_pointer_and_a_length)
{
	u8 *p = data;
	u32 left = end - data;
	if (left < 14)
		return 0;
	u32 t = p[12];
	p += 14;
	left -= 14;
	if (t & 1) {
		if (left < 4)
			return 1;
		t = p[2];
		p += 4;
		left -= 4;
	}
	if (t & 2) {
		if (left < 20)
			return 2;
		u32 k = 20 + (p[0] & 3) * 4;
		t = p[9];
		if (left < k)
			return 3;
		p += k;
		left -= k;
	} else {
		if (left < 40)
			return 4;
		t = p[6];
		p += 40;
		left -= 40;
	}
	if (left < 8)
		return 5;
	return t + p[0] + p[3] + p[7];
}

IDIOM(each_turn_moves_a_pointer_and_a_length)
{
	u8 *p = data;
	u64 left = end - data;
	u32 r = 0;
	for (int i = 0; i < 40; i++) {
		if (left < 2)
			return 1;
		u32 k = 2 + (p[1] & 7);
		r += p[0];
		if (p[0] == 1)
			break;
		if (left < k)
			return 2;
		p += k;
		left -= k;
	}
	if (left < 4)
		return r;
	return r + p[3] + p[1];
}

IDIOM(length_is_stored_and_read_again)
{
	s->count = end - data;
	if (s->count < 20)
		return 0;
	s->totals[0] += s->count;
	return data[19];
}

IDIOM(length_is_tested_on_both_sides_of_a_call)
{
	u8 *ip = 0;
	u64 n = end - data;
	u32 r = 0;
	if (n >= 34) {
		ip = data + 14;
		r = ip[9];
	}
	s->head += r;
	copy(s->name, 4, s->bytes);
	if (n >= 34)
		r += ip[19];
	return r;
}
