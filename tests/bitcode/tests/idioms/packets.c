/* More such programs, which read the packet as they would any array. */

/* A byte is loaded again after its check. */

struct hdr {
	u8 type, code;
	u16 len;
};

IDIOM(type_is_read_after_a_store)
{
	struct hdr *h = (void *)data;
	if (data + 4 > end)
		return -1;
	if (h->type >= 32)
		return -2;
	s->count++;
	s->totals[h->type]++;
	s->head += h->len;
	s->totals[h->type] += h->len;
	return 0;
}

static void bump(u32 key)
{
	struct state *t = lookup(&states, &key);
	if (t)
		t->count++;
}

IDIOM(type_is_read_after_a_lookup)
{
	if (data + 4 > end)
		return -1;
	if (data[0] >= 32)
		return -2;
	bump(0);
	s->totals[data[0]]++;
	return 0;
}

IDIOM(type_is_read_after_a_loop)
{
	if (data + 20 > end)
		return -1;
	if (data[0] >= 32)
		return -2;
	u32 sum = 0;
	for (int i = 0; i < 64; i++)
		sum += s->bytes[i];
	s->totals[data[0]] += sum;
	return 0;
}

IDIOM(limit_is_read_in_each_turn)
{
	if (data + 34 > end || data[0] > 32)
		return -1;
	for (int i = 0; i < data[0]; i++)
		s->name[i] = data[1 + i];
	return 0;
}

IDIOM(name_has_its_length_first)
{
	if (data + 1 > end)
		return -1;
	if (data[0] > 31 || data + 1 + data[0] > end)
		return -2;
	for (int i = 0; i < data[0]; i++)
		s->name[i] = data[1 + i];
	s->name[data[0]] = 0;
	return data[0];
}

IDIOM(labels_are_joined)
{
	u8 *p = data;
	int o = 0;
	for (int l = 0; l < 8; l++) {
		if (p + 1 > end)
			return -1;
		if (!*p)
			break;
		if (*p > 20 || p + 1 + *p > end)
			return -2;
		for (int i = 1; i <= *p; i++)
			s->bytes[o++] = p[i];
		s->bytes[o++] = '.';
		p += *p + 1;
	}
	return o;
}

IDIOM(option_lengths_are_read_again)
{
	if (data + 20 > end)
		return 0;
	int left = (data[12] & 15) * 4;
	u8 *p = data + 14;
	if (p + left > end)
		return 0;
	int found = 0;
	while (left > 0) {
		if (p[0] == 0)
			break;
		if (p[0] == 1) {
			p++;
			left--;
			continue;
		}
		if (left < 2 || p[1] < 2 || p[1] > left)
			return -1;
		if (p[0] == 2 && p[1] == 4)
			s->count = p[2] << 8 | p[3];
		if (p[0] == 3 && p[1] == 3)
			s->head = p[2];
		found |= 1 << (p[0] & 31);
		left -= p[1];
		p += p[1];
	}
	return found;
}

IDIOM(padding_is_taken_off)
{
	if (data + 12 > end)
		return -1;
	u8 *p = data + 12 + 4 * (data[0] & 3);
	if (data[1] & 1) {
		if (p + 4 > end)
			return -1;
		p += 4 + 4 * p[3];
	}
	if (p >= end)
		return -2;
	long n = end - p;
	if (n > 1400)
		return -3;
	if (data[1] & 2) {
		if (p[n - 1] >= n)
			return -4;
		n -= p[n - 1];
	}
	return p[0] + p[n - 1];
}

/* One scan bounds the next. */

IDIOM(path_follows_a_method)
{
	int n = end - data;
	if (n > 128)
		n = 128;
	int i = 0, a, b;
	while (i < n && data[i] != 1)
		i++;
	if (i == n)
		return -1;
	a = ++i;
	while (i < n && data[i] != 1 && data[i] != 2)
		i++;
	b = i;
	if (b - a > 31)
		b = a + 31;
	for (int k = a; k < b; k++)
		s->name[k - a] = data[k];
	return b - a;
}

IDIOM(headers_end_at_a_blank_line)
{
	u8 *p = data, *e = end;
	if (e - p > 256)
		e = p + 256;
	int lines = 0;
	for (int k = 0; k < 16 && p < e; k++) {
		u8 *q = p;
		for (int i = 0; i < 64 && q < e && *q != 1; i++)
			q++;
		if (q - p >= 2 && p[0] == 2 && p[1] == 3)
			return lines;
		lines++;
		p = q + 1;
	}
	return -lines;
}

static int index_of(u8 *p, int n, u8 c)
{
	for (int i = 0; i < n; i++)
		if (p[i] == c)
			return i;
	return -1;
}

IDIOM(value_follows_a_key)
{
	int n = end - data;
	if (n > 100)
		n = 100;
	int eq = index_of(data, n, 1);
	if (eq < 1)
		return -1;
	int semi = index_of(data + eq + 1, n - eq - 1, 2);
	if (semi < 1)
		return -2;
	return data[eq - 1] + data[eq + semi];
}

IDIOM(last_part_is_summed)
{
	int n = end - data;
	if (n > 128)
		return -1;
	int i = n;
	while (i > 0 && data[i - 1] != 1)
		i--;
	int sum = 0;
	for (; i < n; i++)
		sum += data[i];
	return sum;
}

/* It is read backwards. */

IDIOM(trailer_is_read_from_the_end)
{
	long n = end - data;
	if (n < 8 || n > 1500)
		return -1;
	u32 pad = end[-2];
	if (pad + 2 > n - 4)
		return -2;
	return end[-1] + data[n - 3 - pad];
}

IDIOM(header_is_moved_up)
{
	if (data + 18 > end)
		return -1;
	int tags = 0;
	u8 *p = data + 4;
	while (tags < 2 && p + 4 <= end && p[0] == 1)
		p += 4, tags++;
	if (p + 2 > end)
		return -2;
	for (u8 *q = p - 1; q >= data + 2; q--)
		q[2] = q[0];
	return data[4] + data[5] + tags;
}

/* Its length has a bound. */

IDIOM(payload_is_summed_to_the_end)
{
	u32 sum = 0;
	if (end - data > 1500)
		return -1;
	for (u8 *p = data + 14; p < end; p++)
		sum += *p;
	return sum;
}

IDIOM(words_are_summed_to_a_stop)
{
	u32 sum = 0;
	u8 *stop = data + 1500 < end ? data + 1500 : end, *p = data;
	for (; p + 2 <= stop; p += 2)
		sum += p[0] * 256 + p[1];
	if (p < stop)
		sum += *p * 256;
	return sum;
}

IDIOM(body_lies_within_a_total_length)
{
	if (data + 20 > end)
		return -1;
	u32 ihl = (data[0] & 15) * 4, total = data[2] << 8 | data[3];
	if (ihl < 8 || total < ihl || total > 1500 || total > end - data)
		return -2;
	u8 *l4 = data + ihl;
	u32 n = total - ihl;
	if (n < 8)
		return -3;
	u32 off = (l4[4] & 7) * 4;
	if (off > n)
		return -4;
	u8 *body = l4 + off;
	n -= off;
	u32 c = n < 32 ? n : 32;
	for (u32 i = 0; i < c; i++)
		s->name[i] = body[i];
	return n ? body[n - 1] : 0;
}

/* A field is swapped for its check, and again for its use. */

IDIOM(field_is_swapped_after_a_store)
{
	if (data + 4 > end || __builtin_bswap16(*(u16 *)data) >= 32)
		return -1;
	s->count++;
	return ++s->totals[__builtin_bswap16(*(u16 *)data)];
}
