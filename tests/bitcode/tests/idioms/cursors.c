/* More such programs, which keep a pointer or an offset that moves through a buffer. */

/* Pointers into one buffer that are compared, or taken from each other. */

IDIOM(records_are_walked_to_the_end)
{
	u8 *record = s->bytes, *last = s->bytes + sizeof s->bytes;
	int sum = 0;
	for (int turn = 0; turn < 32 && record + 4 <= last; turn++) {
		sum += record[3];
		record += 2 + (record[0] & 15);
	}
	return sum + (record - s->bytes);
}

IDIOM(pointer_is_checked_against_the_last_byte)
{
	u64 *total = s->totals + s->kind;
	if (total > &s->totals[31])
		return 0;
	return ++*total;
}

IDIOM(room_is_a_difference)
{
	u8 *at = (u8 *)s->totals + s->length, *last = (u8 *)(s + 1);
	if (last - at < 8)
		return last - at;
	at[7] = at[0];
	return 0;
}

IDIOM(room_is_an_int)
{
	u8 *at = (u8 *)s->totals + s->length, *last = (u8 *)(s + 1);
	int room = last - at;
	if (room < 8)
		return room;
	at[7] = at[0];
	return 0;
}

IDIOM(letters_are_kept_through_a_pointer)
{
	u8 *out = (u8 *)s->totals;
	for (int i = 0; i < 200; i++)
		if (s->bytes[i] > 10)
			*out++ = s->bytes[i];
	return out - (u8 *)s->totals;
}

IDIOM(text_is_escaped_into_a_local_buffer)
{
	u8 text[40] = {}, *out = text;
	for (int i = 0; i < 32 && out + 2 <= text + sizeof text; i++) {
		if (s->name[i] < 3)
			*out++ = '\\';
		*out++ = s->name[i];
	}
	copy(s->bytes, out - text, text);
	return out - text;
}

IDIOM(digits_are_written_backwards)
{
	char *at = s->name + 12;
	u32 number = s->words[0];
	do
		*--at = '0' + number % 10;
	while (number /= 10);
	return s->name + 12 - at;
}

IDIOM(ends_of_a_text_are_swapped)
{
	u8 *low = s->bytes, *high = s->bytes + (s->kind & 31);
	for (; low < high; low++, high--) {
		u8 byte = *low;
		*low = *high;
		*high = byte;
	}
	return low - s->bytes;
}

IDIOM(blanks_are_trimmed)
{
	char *first = s->name, *last = s->name + sizeof s->name;
	while (first < last && *first < 3)
		first++;
	while (last > first && last[-1] < 3)
		last--;
	return last - first;
}

IDIOM(ring_pointer_wraps)
{
	u8 *ring = (u8 *)s->totals, *at = ring + (s->head & 255);
	for (int i = 0; i < 8; i++) {
		*at++ = s->name[i];
		if (at >= ring + 256)
			at = ring;
	}
	return at - ring;
}

IDIOM(stack_pointer_moves_both_ways)
{
	u64 *top = s->totals;
	for (int i = 0; i < 40; i++) {
		if (s->bytes[i] & 1 && top < s->totals + 32)
			*top++ = s->bytes[i];
		else if (top > s->totals)
			s->count += *--top;
	}
	return top - s->totals;
}

static u8 *put_field(u8 *at, u8 *limit, u8 tag, u8 skipped)
{
	if (at + 2 > limit)
		return at;
	at[0] = tag;
	at[1] = skipped;
	return at + 2 + skipped;
}

IDIOM(function_gets_a_cursor_and_a_limit)
{
	u8 *start = (u8 *)s->totals, *at = start, *limit = start + sizeof s->totals;
	at = put_field(at, limit, 1, s->bytes[0]);
	at = put_field(at, limit, 2, s->bytes[1]);
	at = put_field(at, limit, 3, s->bytes[2]);
	at = put_field(at, limit, 4, s->bytes[3]);
	return at - start;
}

IDIOM(one_of_two_equal_buffers_is_walked)
{
	u8 first[16], second[16];
	copy(first, 16, s->bytes);
	copy(second, 16, s->name);
	u8 *start = s->kind & 1 ? first : second, *at = start;
	int sum = 0;
	for (int turn = 0; turn < 8 && at < start + 16; turn++) {
		sum += *at;
		at += 1 + (*at & 3);
	}
	return sum;
}

IDIOM(packet_is_copied_between_two_pairs_of_pointers)
{
	char *out = s->name;
	for (u8 *in = data; in < end && out < s->name + sizeof s->name; in++)
		*out++ = *in;
	return out - s->name;
}

/* A cursor that is checked by what is left after it. */

struct reader {
	u8 *at, *end;
};

static int get8(struct reader *r, u8 *out)
{
	if (r->at >= r->end)
		return -1;
	*out = *r->at++;
	return 0;
}

static int get16(struct reader *r, u16 *out)
{
	if (r->end - r->at < 2)
		return -1;
	*out = r->at[0] << 8 | r->at[1];
	r->at += 2;
	return 0;
}

static int pass_over(struct reader *r, u32 n)
{
	if (n > r->end - r->at)
		return -1;
	r->at += n;
	return 0;
}

static u64 left(struct reader *c)
{
	return c->end - c->at;
}

static void *take(struct reader *c, u64 n)
{
	if (left(c) < n)
		return 0;
	void *p = c->at;
	c->at += n;
	return p;
}

IDIOM(reader_goes_through_a_value)
{
	struct reader r = { s->bytes, s->bytes + s->kind };
	u8 t, l;
	u16 v;
	int sum = 0;
	for (int i = 0; i < 8; i++) {
		if (get8(&r, &t) || get8(&r, &l))
			break;
		if (t == 1) {
			if (get16(&r, &v))
				return -1;
			sum += v;
		} else if (pass_over(&r, l))
			return -2;
	}
	return sum;
}

IDIOM(reader_goes_through_the_packet)
{
	struct reader r = { data, end };
	u8 t, l;
	u16 v;
	int sum = 0;
	for (int i = 0; i < 8; i++) {
		if (get8(&r, &t) || get8(&r, &l))
			break;
		if (t == 1) {
			if (get16(&r, &v))
				return -1;
			sum += v;
		} else if (pass_over(&r, l))
			return -2;
	}
	return sum;
}

IDIOM(room_has_no_sign)
{
	struct reader c = { data, end };
	int sum = 0;
	for (int i = 0; i < 8; i++) {
		u8 *h = take(&c, 2);
		if (!h)
			break;
		u8 *body = take(&c, h[1] & 7);
		if (!body)
			return -1;
		sum += h[0];
	}
	return sum;
}

IDIOM(room_is_left_after_an_optional_header)
{
	u8 *p = data;
	if (end - p < 14)
		return 0;
	p += 14;
	if (p[-1] == 1) {
		if ((u64)(end - p) < 4)
			return 1;
		p += 4;
	}
	if ((u64)(end - p) < 20)
		return 2;
	u32 ihl = (p[0] & 15) * 4;
	if ((u64)(end - p) < ihl + 8)
		return 3;
	p += ihl;
	return p[0] + p[7];
}

IDIOM(options_are_read_by_what_remains)
{
	u8 *p = data + 4;
	int sum = 0;
	if (p > end)
		return 0;
	for (int i = 0; i < 10; i++) {
		int rest = end - p;
		if (rest < 1)
			break;
		if (*p == 0) {
			p++;
			continue;
		}
		if (rest < 2 || p[1] < 2 || p[1] > rest)
			return -1;
		if (p[1] == 3)
			sum += p[2];
		p += p[1];
	}
	return sum;
}

IDIOM(end_is_the_nearer_of_two)
{
	u8 *stop = data + s->kind;
	int sum = 0;
	if (stop > end)
		stop = end;
	for (u8 *p = data; p < stop && p < data + 40; p++)
		sum += *p;
	return sum;
}

/* A helper's buffer whose place and size both vary. */

IDIOM(second_text_is_appended)
{
	u32 a = s->length, b = s->kind;
	if (a > 256 || b > 256 - a)
		return -1;
	copy(s->totals, a, s->bytes);
	copy((u8 *)s->totals + a, b, s->bytes);
	return a + b;
}

IDIOM(path_is_built_backwards)
{
	u32 at = 256;
	for (int i = 0; i < 8; i++) {
		u32 n = s->name[i] & 31;
		if (n + 1 > at)
			break;
		at -= n;
		copy((u8 *)s->totals + at, n, s->bytes);
		((u8 *)s->totals)[--at] = '/';
	}
	return at;
}

IDIOM(ring_is_written_in_two_parts)
{
	u32 head = s->head % 256, n = s->kind, first = 256 - head;
	if (first > n)
		first = n;
	copy((u8 *)s->totals + head, first, s->bytes);
	copy(s->totals, n - first, s->bytes + first);
	return first;
}

IDIOM(arguments_are_cut_to_fit)
{
	u32 used = 0;
	for (int i = 0; i < 6; i++) {
		u32 n = s->name[i] & 127;
		if (n > 256 - used)
			n = 256 - used;
		copy((u8 *)s->totals + used, n, s->bytes);
		used += n;
	}
	return used;
}

IDIOM(rest_is_the_size)
{
	u32 used = s->length;
	if (used >= 256)
		return -1;
	copy((u8 *)s->totals + used, 256 - used, s->bytes);
	return 0;
}

IDIOM(size_is_rounded_up)
{
	u32 n = s->length;
	if (n > 250)
		return 0;
	n = (n + 7) & ~7;
	copy(s->totals, n, s->bytes);
	return n;
}

/* A record with a pointer and a count, which small functions take bytes from or add to. */

struct span {
	u8 *p;
	u32 n;
};

static int span_u8(struct span *a, u8 *out)
{
	if (a->n < 1)
		return 0;
	*out = *a->p++;
	a->n--;
	return 1;
}

static int span_u16(struct span *a, u16 *out)
{
	if (a->n < 2)
		return 0;
	*out = a->p[0] << 8 | a->p[1];
	a->p += 2;
	a->n -= 2;
	return 1;
}

static int span_skip(struct span *a, u32 k)
{
	if (a->n < k)
		return 0;
	a->p += k;
	a->n -= k;
	return 1;
}

static int span_sub(struct span *a, u32 k, struct span *out)
{
	if (a->n < k)
		return 0;
	out->p = a->p;
	out->n = k;
	a->p += k;
	a->n -= k;
	return 1;
}

struct builder {
	u8 *d;
	u32 len, cap;
};

static void add_byte(struct builder *b, u8 c)
{
	if (b->len < b->cap)
		b->d[b->len++] = c;
}

static void add_bytes(struct builder *b, void *p, u32 n)
{
	if (n > b->cap - b->len)
		n = b->cap - b->len;
	copy(b->d + b->len, n, p);
	b->len += n;
}

IDIOM(span_of_the_packet_is_parsed)
{
	struct span a = { data, end - data };
	u8 t, l;
	u16 v;
	if (!span_u8(&a, &t) || !span_u8(&a, &l) || !span_skip(&a, l) || !span_u8(&a, &l) ||
	    !span_skip(&a, l) || !span_u16(&a, &v) || !span_u16(&a, &v))
		return -1;
	return v + t;
}

IDIOM(span_of_a_value_is_parsed)
{
	struct span a = { (u8 *)s->totals, s->kind };
	u8 t, l;
	u16 v;
	if (!span_u8(&a, &t) || !span_u8(&a, &l) || !span_skip(&a, l) || !span_u8(&a, &l) ||
	    !span_skip(&a, l) || !span_u16(&a, &v) || !span_u16(&a, &v))
		return -1;
	return v + t;
}

IDIOM(spans_are_nested)
{
	struct span a = { data, end - data }, b;
	u8 t, l;
	u16 v;
	int sum = 0;
	for (int i = 0; i < 8; i++) {
		if (!span_u8(&a, &t) || !span_u8(&a, &l) || !span_sub(&a, l, &b))
			break;
		if (t == 1 && span_u16(&b, &v))
			sum += v;
	}
	return sum;
}

IDIOM(text_is_built_from_pieces)
{
	struct builder b = { (u8 *)s->totals, 0, 256 };
	add_bytes(&b, s->bytes, s->kind);
	add_byte(&b, ':');
	add_bytes(&b, s->name, s->count & 31);
	add_byte(&b, ' ');
	add_bytes(&b, s->bytes, s->length & 127);
	add_byte(&b, 0);
	return b.len;
}

/* A sum that is checked for a carry. */

IDIOM(carry_is_a_builtin)
{
	u32 o = s->count, n = s->head, e;
	if (__builtin_add_overflow(o, n, &e) || e > 256 || n == 0)
		return -1;
	return ((u8 *)s->totals)[o] + ((u8 *)s->totals)[e - 1];
}

IDIOM(carry_is_a_comparison)
{
	u32 o = s->count, n = s->head;
	if (o + n < o || o + n >= 256)
		return -1;
	return ((u8 *)s->totals)[o] + ((u8 *)s->totals)[n];
}

/* The low bits of a cursor, after a long loop. */

IDIOM(records_are_padded)
{
	u32 at = s->kind * 16 + 8, wanted = s->bytes[0] * 8 + 8;
	int is_boundary = 0;
	for (long i = 0; i < 200; i++) {
		if (at == wanted)
			is_boundary = 1;
		if (at >= s->bytes[1] * 8u + 8)
			break;
		u8 header[2];
		copy(header, 2, s->bytes + i);
		if (header[0] == 5)
			break;
		at += 2 + header[1];
	}
	copy(s->name, 8 - at % 8, s->bytes);
	return at + is_boundary;
}
