/* More such programs, whose loops have too many paths for the verifier unless they are widened. */

/* One cursor that moves by uneven steps. */

IDIOM(attributes_are_padded)
{
	u8 *p = s->bytes;
	int left = s->length > 256 ? 256 : s->length, sum = 0;
	while (left >= 4) {
		u16 len = p[0] | p[1] << 8;
		if (len < 4 || len > left)
			break;
		if (len >= 8)
			sum += p[7];
		int step = (len + 3) & ~3;
		p += step;
		left -= step;
	}
	return sum;
}

IDIOM(characters_are_validated)
{
	int i = 0, n = s->kind > 100 ? 100 : s->kind, chars = 0;
	while (i < n) {
		u8 c = s->bytes[i];
		int k = c < 0x80 ? 0 : c >> 5 == 6 ? 1 : c >> 4 == 14 ? 2 : c >> 3 == 30 ? 3 : -1;
		if (k < 0 || i + k >= n)
			return -1;
		for (int j = 1; j <= k; j++)
			if ((s->bytes[i + j] & 0xc0) != 0x80)
				return -1;
		i += k + 1;
		chars++;
	}
	return chars;
}

IDIOM(lengths_have_a_long_form)
{
	u32 at = 0, n = 256;
	int items = 0;
	while (at + 2 <= n && items < 40) {
		u8 tag = s->bytes[at++];
		u32 len = s->bytes[at++];
		if (len & 128) {
			u32 k = len & 127;
			if (k > 2 || at + k > n)
				return -1;
			len = 0;
			while (k--)
				len = len << 8 | s->bytes[at++];
		}
		if (len > n - at)
			return -1;
		if (!(tag & 1))
			at += len;
		items++;
	}
	return items;
}

IDIOM(runs_are_encoded)
{
	int o = 0;
	for (int i = 0; i < 32;) {
		int run = 1;
		while (i + run < 32 && s->name[i + run] == s->name[i])
			run++;
		s->bytes[o++] = run;
		s->bytes[o++] = s->name[i];
		i += run;
	}
	return o;
}

IDIOM(fields_have_any_number_of_bits)
{
	u32 pos = 0, sum = 0;
	for (int f = 0; f < 8; f++) {
		u32 w = (u8)s->name[f] % 12 + 1, v = 0;
		if (pos + w > 256 * 8)
			return -1;
		for (u32 i = 0; i < w; i++, pos++)
			v = v << 1 | (s->bytes[pos / 8] >> (7 - pos % 8) & 1);
		sum += v;
	}
	return sum;
}

/* Several cursors. */

static int hexval(int c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	if (c >= 'a' && c <= 'f')
		return c - 'a' + 10;
	if (c >= 'A' && c <= 'F')
		return c - 'A' + 10;
	return -1;
}

IDIOM(escapes_are_decoded)
{
	int i = 0, o = 0, n = s->kind;
	if (n > 64)
		n = 64;
	while (i < n && o < 31) {
		if (s->bytes[i] == '%' && i + 2 < n) {
			int a = hexval(s->bytes[i + 1]), b = hexval(s->bytes[i + 2]);
			if (a < 0 || b < 0)
				return -1;
			s->name[o++] = a * 16 + b;
			i += 3;
		} else if (s->bytes[i] == '+') {
			s->name[o++] = ' ';
			i++;
		} else
			s->name[o++] = s->bytes[i++];
	}
	s->name[o] = 0;
	return o;
}

IDIOM(two_lists_are_merged)
{
	u32 a = s->count, b = s->head, i = 0, j = 0, k = 0;
	if (a > 16 || b > 16)
		return 0;
	while (i < a && j < b)
		s->bytes[k++] = s->name[i] <= s->name[16 + j] ? s->name[i++] : s->name[16 + j++];
	while (i < a)
		s->bytes[k++] = s->name[i++];
	while (j < b)
		s->bytes[k++] = s->name[16 + j++];
	return k;
}

IDIOM(pattern_has_stars)
{
	int p = 0, t = 0, star = -1, mark = 0;
	for (int steps = 0; steps < 128; steps++) {
		if (t >= 64 || !s->bytes[t]) {
			while (p < 32 && s->name[p] == '*')
				p++;
			return p == 32 || !s->name[p];
		}
		if (p < 32 && (s->name[p] == '?' || s->name[p] == s->bytes[t])) {
			p++;
			t++;
		} else if (p < 32 && s->name[p] == '*') {
			star = p++;
			mark = t;
		} else if (star >= 0) {
			p = star + 1;
			t = ++mark;
		} else
			return 0;
	}
	return 0;
}

IDIOM(entry_is_inserted_in_order)
{
	u32 n = s->count, lo = 0, hi = n;
	if (n >= 16)
		return 0;
	while (lo < hi) {
		u32 mid = lo + (hi - lo) / 2;
		if (s->words[mid] < s->head)
			lo = mid + 1;
		else
			hi = mid;
	}
	for (u32 i = n; i > lo; i--)
		s->words[i] = s->words[i - 1];
	s->words[lo] = s->head;
	s->count = n + 1;
	return lo;
}

IDIOM(matches_are_copied_from_behind)
{
	int i = 0, o = 0;
	while (i < 30 && o < 200) {
		u8 c = s->name[i++];
		if (c & 1) {
			int d = (u8)s->name[i++], l = (c >> 1 & 7) + 2;
			if (!d || d > o)
				return -1;
			while (l--) {
				s->bytes[o] = s->bytes[o - d];
				o++;
			}
		} else
			s->bytes[o++] = c;
	}
	return o;
}

IDIOM(cursors_are_bytes)
{
	u8 r = 0, w = 0;
	while (r < 100) {
		if (s->bytes[r] & 1)
			r += 2;
		else
			s->bytes[128 + w++] = s->bytes[r++];
	}
	return w;
}

IDIOM(escapes_are_decoded_into_a_local_buffer)
{
	char out[48];
	int o = 0, i = 0;
	while (i < 40 && o < 47) {
		u8 c = s->bytes[i++];
		if (c == 1) {
			c = s->bytes[i++];
			if (c == 2) {
				out[o++] = '\\';
				if (o == 47)
					break;
			}
		}
		out[o++] = c;
	}
	out[o] = 0;
	copy(s->totals, o + 1, out);
	return o;
}

struct job {
	struct state *s;
	int total;
};

static long each(u32 i, void *c)
{
	struct job *j = c;
	u8 *t = j->s->bytes;
	int r = 0, w = 0;
	while (r < 60) {
		if (t[r] == 1)
			r += 2;
		else if (t[r] == 2) {
			r += 3;
			t[128 + w++] = i;
		} else
			t[128 + w++] = t[r++];
	}
	j->total += w;
	return 0;
}

IDIOM(callback_decodes_escapes)
{
	struct job j = { s, 0 };
	loop(3, each, &j, 0);
	return j.total;
}

/* Stacks and states. */

IDIOM(machine_has_a_stack)
{
	u64 stack[8];
	int sp = 0;
	u32 pc = 0;
	for (int i = 0; i < 8; i++)
		stack[i] = 0;
	for (int steps = 0; steps < 32; steps++) {
		if (pc >= 255)
			return -1;
		u8 op = s->bytes[pc++];
		switch (op & 7) {
		case 0:
			if (sp == 8)
				return -2;
			stack[sp++] = s->bytes[pc++];
			break;
		case 1:
			if (sp < 2)
				return -3;
			sp--;
			stack[sp - 1] += stack[sp];
			break;
		case 2:
			if (sp < 2)
				return -3;
			sp--;
			stack[sp - 1] ^= stack[sp];
			break;
		case 3:
			if (sp < 1)
				return -3;
			if (stack[--sp])
				pc = s->bytes[pc];
			break;
		case 4:
			return sp ? stack[sp - 1] : 0;
		default:
			break;
		}
	}
	return 0;
}

IDIOM(brackets_are_matched)
{
	char open[16];
	int depth = 0, quoted = 0, escaped = 0;
	for (int i = 0; i < 128; i++) {
		u8 c = s->bytes[i];
		if (quoted) {
			if (escaped)
				escaped = 0;
			else if (c == 5)
				escaped = 1;
			else if (c == 6)
				quoted = 0;
		} else if (c == 6)
			quoted = 1;
		else if (c == 1 || c == 2) {
			if (depth == 16)
				return -1;
			open[depth++] = c;
		} else if (c == 3 || c == 4) {
			if (!depth || open[--depth] != c - 2)
				return -2;
		}
	}
	return depth;
}

IDIOM(rules_have_any_number_of_terms)
{
	int verdict = 0;
	u32 at = 0;
	for (int r = 0; r < 20 && at + 2 <= 256; r++) {
		u32 terms = s->bytes[at] & 3, action = s->bytes[at + 1];
		at += 2;
		int ok = 1;
		for (u32 t = 0; t < terms; t++) {
			if (at + 3 > 256)
				return -1;
			u32 f = s->words[s->bytes[at] & 15], v = s->bytes[at + 2];
			switch (s->bytes[at + 1] & 3) {
			case 0:
				ok &= f == v;
				break;
			case 1:
				ok &= f < v;
				break;
			default:
				ok &= (f & v) != 0;
			}
			at += 3;
		}
		if (ok) {
			verdict = action;
			if (action & 1)
				break;
		}
	}
	return verdict;
}

IDIOM(automaton_has_a_set_of_states)
{
	u32 set = 1;
	int start = 0, best = 0;
	for (int i = 0; i < 100; i++) {
		u32 next = 1;
		for (int k = 0; k < 6; k++)
			if (set >> k & 1 && (s->name[k] == s->bytes[i] || !s->name[k]))
				next |= 2 << k;
		if (next == 1)
			start = i + 1;
		set = next;
		if (set >> 6 & 1 && i - start > best)
			best = i - start;
	}
	return s->bytes[best];
}

/* Loops in a row. */

IDIOM(three_texts_are_joined)
{
	int a = 0, b = 0, c = 0;
	while (a < 60 && s->bytes[a])
		a++;
	while (b < 60 && s->bytes[64 + b])
		b++;
	while (c < 60 && s->bytes[128 + c])
		c++;
	u8 *o = (u8 *)s->totals;
	int k = 0;
	for (int i = 0; i < a; i++)
		o[k++] = s->bytes[i];
	for (int i = 0; i < b; i++)
		o[k++] = s->bytes[64 + i];
	for (int i = 0; i < c; i++)
		o[k++] = s->bytes[128 + i];
	return k;
}

static int skip_blanks(const u8 *t, int at, int n)
{
	while (at < n && t[at] < 2)
		at++;
	return at;
}

static int skip_word(const u8 *t, int at, int n)
{
	while (at < n && t[at] >= 2)
		at++;
	return at;
}

IDIOM(third_word_is_found)
{
	int n = s->kind > 100 ? 100 : s->kind, at = 0, start = 0;
	for (int w = 0; w < 3; w++) {
		start = skip_blanks(s->bytes, at, n);
		at = skip_word(s->bytes, start, n);
	}
	return at > start ? s->bytes[start] + s->bytes[at - 1] : -1;
}

struct buf {
	u8 *p;
	u32 len, cap;
};

static void put(struct buf *b, u8 c)
{
	if (b->len < b->cap)
		b->p[b->len++] = c;
}

static void put_number(struct buf *b, u32 v)
{
	char t[10];
	int n = 0;
	do
		t[n++] = '0' + v % 10;
	while (v /= 10);
	while (n)
		put(b, t[--n]);
}

IDIOM(line_is_formatted)
{
	struct buf b = { s->bytes, 0, 200 };
	for (int i = 0; i < 4; i++) {
		put_number(&b, s->words[i]);
		put(&b, '.');
	}
	for (int i = 0; i < 32 && s->name[i]; i++) {
		if (s->name[i] < 3)
			put(&b, '\\');
		put(&b, s->name[i]);
	}
	return b.len;
}

/* The packet. */

static int varint(u8 **p, u8 *end, u64 *out)
{
	u64 v = 0;
	int shift = 0;
	while (*p < end && shift < 64) {
		u8 b = *(*p)++;
		v |= (u64)(b & 127) << shift;
		if (!(b & 128)) {
			*out = v;
			return 0;
		}
		shift += 7;
	}
	return -1;
}

IDIOM(fields_are_varints)
{
	u8 *p = data;
	for (int f = 0; f < 6 && p < end; f++) {
		u64 tag, v;
		if (varint(&p, end, &tag))
			return -1;
		if ((tag & 7) == 0) {
			if (varint(&p, end, &v))
				return -1;
			if ((tag >> 3) < 32)
				s->totals[tag >> 3] = v;
		} else if ((tag & 7) == 2) {
			if (varint(&p, end, &v))
				return -1;
			if (v > 1500 || v > end - p)
				return -1;
			p += v;
		} else
			return -2;
	}
	return p - data;
}

IDIOM(name_is_compressed)
{
	u32 off = 0, o = 0, n = end - data;
	if (n > 512)
		return 0;
	for (int hops = 0; hops < 8; hops++) {
		if (off >= n)
			return -1;
		u8 len = data[off];
		if (!len)
			return o;
		if (len >= 192) {
			if (off + 1 >= n)
				return -1;
			off = (len & 63) << 8 | data[off + 1];
			continue;
		}
		if (len > 63 || off + 1 + len > n || o + len + 1 > 256)
			return -1;
		for (int i = 0; i < len; i++)
			s->bytes[o++] = data[off + 1 + i];
		s->bytes[o++] = '.';
		off += len + 1;
	}
	return -2;
}

IDIOM(lines_are_counted)
{
	u8 *p = data;
	int lines = 0, n = end - data;
	if (n > 200)
		n = 200;
	int start = 0;
	for (int i = 0; i + 1 < n; i++) {
		if (p[i] == 13 && p[i + 1] == 10) {
			if (i == start)
				return lines;
			lines++;
			start = i + 2;
		}
	}
	return -1;
}

IDIOM(options_end_at_a_pointer)
{
	if (data + 8 > end)
		return 0;
	u8 *p = data + 8, *last = p + (data[0] & 63) * 4;
	if (last > end)
		return -1;
	int n = 0;
	while (p + 4 <= last) {
		u32 len = (p[3] & 31) * 4;
		if (p + 4 + len > last)
			return -2;
		if (p[2] == 1 && len >= 4)
			s->words[n++ & 15] = p[4] | p[7] << 8;
		p += 4 + len;
	}
	return n;
}

IDIOM(integers_have_a_prefix)
{
	u32 at = 0, n = end - data;
	int fields = 0;
	if (n > 400)
		return 0;
	while (at < n && fields < 24) {
		u8 b = data[at++];
		u32 v = b & 15;
		if (v == 15)
			for (int sh = 0; sh < 21; sh += 7) {
				if (at >= n)
					return -1;
				u8 c = data[at++];
				v += (c & 127) << sh;
				if (!(c & 128))
					break;
			}
		if (!(b & 128)) {
			if (at >= n)
				return -1;
			u32 l = data[at++] & 127;
			if (l > n - at)
				return -1;
			at += l;
		}
		if (v < 16)
			s->words[v]++;
		fields++;
	}
	return fields;
}
