/* More such programs, whose loops end by what the verifier does not follow. */

/* Each turn halves a range. */

IDIOM(ranges_are_bisected)
{
	int lo = 0, hi = (s->kind > 64 ? 64 : s->kind) - 1;
	u16 *t = (u16 *)s->bytes;
	while (lo <= hi) {
		int mid = lo + (hi - lo) / 2;
		if (s->length < t[2 * mid])
			hi = mid - 1;
		else if (s->length > t[2 * mid + 1])
			lo = mid + 1;
		else
			return mid;
	}
	return -1;
}

IDIOM(lower_bound_is_found)
{
	u32 n = s->kind, first = 0;
	if (n > 200)
		n = 200;
	while (n > 0) {
		u32 half = n / 2;
		if (s->bytes[first + half] < s->step)
			first += half + 1, n -= half + 1;
		else
			n = half;
	}
	return first;
}

IDIOM(root_is_bisected)
{
	u32 x = s->words[0], lo = 0, hi = 65536;
	while (hi - lo > 1) {
		u32 mid = (lo + hi) / 2;
		if (mid * mid <= x)
			lo = mid;
		else
			hi = mid;
	}
	return lo;
}

/* The data ends it. */

IDIOM(zeros_are_shifted_out)
{
	u64 m = s->totals[1];
	if (!m)
		return -1;
	int n = 0;
	while (!(m & 1))
		m >>= 1, n++;
	return s->bytes[n];
}

static int compare(const char *a, const char *b)
{
	while (*a && *a == *b)
		a++, b++;
	return (u8)*a - (u8)*b;
}

IDIOM(literals_are_compared)
{
	return !compare("\1\2\3", s->name) + 2 * !compare(s->name, "systemd-journald") +
	       4 * (compare((char *)s->bytes, "sshd") < 0);
}

IDIOM(segments_are_dropped)
{
	int o = 0;
	for (int i = 0; i < 64 && s->bytes[i]; i++) {
		if (s->bytes[i] == 2 && o > 0) {
			o--;
			while (o > 0 && s->bytes[128 + o - 1] != 1)
				o--;
		} else
			s->bytes[128 + o++] = s->bytes[i];
	}
	return o;
}

/* The table is large. */

static u64 sorted[65536];

IDIOM(large_table_is_bisected)
{
	long lo = 0, hi = 65535;
	sorted[7] = s->kind;
	while (lo <= hi) {
		long mid = (lo + hi) / 2;
		if (sorted[mid] == s->count)
			return mid;
		if (sorted[mid] < s->count)
			lo = mid + 1;
		else
			hi = mid - 1;
	}
	return -1;
}

static u32 keys[10000];

IDIOM(bisection_counts_its_turns)
{
	u32 lo = 0, hi = s->length;
	if (hi > 10000)
		return -1;
	keys[5] = s->kind;
	for (int i = 0; i < 14 && lo < hi; i++) {
		u32 mid = lo + (hi - lo) / 2;
		if (keys[mid] <= s->count)
			lo = mid + 1;
		else
			hi = mid;
	}
	return lo ? keys[lo - 1] : -2;
}

/* The test is a function that is passed in. */

static const void *bisect(const void *key, const void *base, u64 n, u64 size,
			  int (*cmp)(const void *, const void *))
{
	while (n) {
		const char *p = (const char *)base + size * (n / 2);
		int r = cmp(key, p);
		if (!r)
			return p;
		if (r > 0)
			base = p + size, n -= n / 2 + 1;
		else
			n /= 2;
	}
	return 0;
}

static int by_word(const void *a, const void *b)
{
	u32 x = *(u32 *)a, y = *(u32 *)b;
	return x < y ? -1 : x > y;
}

IDIOM(comparator_is_passed)
{
	u32 n = s->kind;
	if (n > 16)
		return -1;
	const u32 *p = bisect(&s->count, s->words, n, 4, by_word);
	return p ? p - s->words : -2;
}

struct predicate {
	int (*call)(void *, u8);
	void *env;
};

static int above(void *env, u8 x)
{
	return x > *(u8 *)env;
}

static int count_if(u8 *p, int n, struct predicate c)
{
	int k = 0;
	for (int i = 0; i < n; i++)
		k += c.call(c.env, p[i]);
	return k;
}

IDIOM(closure_is_passed)
{
	u8 limit = s->kind;
	return count_if(s->bytes, 64, (struct predicate){ above, &limit }) +
	       count_if((u8 *)s->name, 32, (struct predicate){ above, &limit });
}
