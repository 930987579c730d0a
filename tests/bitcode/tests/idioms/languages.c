/* More such programs, as the front ends of other languages write them. */

/* Calls through pointers. */

struct shape;

struct shape_ops {
	u32 (*area)(struct shape *);
	void (*grow)(struct shape *, u32);
};

struct shape {
	const struct shape_ops *ops;
	u32 w, h;
};

static u32 rect_area(struct shape *it)
{
	return it->w * it->h;
}

static u32 tri_area(struct shape *it)
{
	return it->w * it->h / 2;
}

static void rect_grow(struct shape *it, u32 n)
{
	it->w += n;
}

static void tri_grow(struct shape *it, u32 n)
{
	it->h += n;
}
static const struct shape_ops rect = { rect_area, rect_grow }, tri = { tri_area, tri_grow };

IDIOM(methods_are_in_a_table)
{
	struct shape it = { s->kind & 1 ? &rect : &tri, s->count, s->head };
	it.ops->grow(&it, 3);
	return it.ops->area(&it);
}

struct scan {
	u8 *at, *end;
};

typedef int (*parser)(struct scan *, struct state *);

static int p_a(struct scan *c, struct state *s)
{
	if (c->at + 4 > c->end)
		return -1;
	s->count += c->at[3];
	c->at += 4;
	return c->at[-4] & 3;
}

static int p_b(struct scan *c, struct state *s)
{
	if (c->at + 2 > c->end)
		return -1;
	int n = c->at[0] & 3;
	c->at += 2 + (c->at[1] & 7);
	return n;
}

static int p_c(struct scan *c, struct state *s)
{
	if (c->at + 1 > c->end)
		return -1;
	s->head = *c->at++;
	return 3;
}

static const parser parsers[] = { p_a, p_b, p_c, 0 };

IDIOM(each_parser_names_the_next)
{
	struct scan c = { data, end };
	int next = 0;
	for (int i = 0; i < 6 && next >= 0 && next < 4 && parsers[next]; i++)
		next = parsers[next](&c, s);
	return next;
}

struct threaded {
	u64 stack[8];
	u32 top;
};

typedef int (*handler)(struct threaded *, u8);

static int o_push(struct threaded *m, u8 a)
{
	if (m->top >= 8)
		return 1;
	m->stack[m->top++] = a;
	return 0;
}

static int o_add(struct threaded *m, u8 a)
{
	if (m->top < 2)
		return 1;
	m->top--;
	m->stack[m->top - 1] += m->stack[m->top];
	return 0;
}

static int o_dup(struct threaded *m, u8 a)
{
	if (!m->top || m->top >= 8)
		return 1;
	m->stack[m->top] = m->stack[m->top - 1];
	m->top++;
	return 0;
}

static int o_pop(struct threaded *m, u8 a)
{
	if (!m->top)
		return 1;
	m->top--;
	return 0;
}

static handler handlers[] = { o_push, o_add, o_dup, o_pop };

IDIOM(opcodes_are_functions)
{
	struct threaded m = {};
	for (int pc = 0; pc < 32; pc += 2)
		if (handlers[s->bytes[pc] & 3](&m, s->bytes[pc + 1]))
			return -pc;
	return m.top ? m.stack[m.top - 1] : 0;
}

struct lx {
	void *(*state)(struct lx *, u8);
	u32 words, digits;
};

static void *in_word(struct lx *, u8), *in_space(struct lx *, u8);

static void *in_space(struct lx *l, u8 c)
{
	if (c < 2)
		return in_space;
	l->words++;
	return in_word;
}

static void *in_word(struct lx *l, u8 c)
{
	if (c < 2)
		return in_space;
	l->digits += c == 3;
	return in_word;
}

IDIOM(states_are_functions)
{
	struct lx l = { in_space };
	for (int i = 0; i < 32; i++)
		l.state = l.state(&l, s->name[i]);
	return l.words << 8 | l.digits;
}

struct it {
	int (*next)(struct it *, u32 *);
	struct it *inner;
	u32 at, n;
	u8 *bytes;
};

static int slice_next(struct it *it, u32 *out)
{
	if (it->at >= it->n)
		return 0;
	*out = it->bytes[it->at++];
	return 1;
}

static int range_next(struct it *it, u32 *out)
{
	if (it->at >= it->n)
		return 0;
	*out = it->at++;
	return 1;
}

IDIOM(iterator_is_chosen)
{
	struct it it = { s->kind & 1 ? slice_next : range_next, 0, 0, s->count % 40, s->bytes };
	u32 x, sum = 0;
	while (it.next(&it, &x))
		sum = sum * 3 + x;
	return sum;
}

static long add_turn(u32 i, void *c)
{
	struct state **s = c;
	(*s)->count += i;
	return 0;
}

static u32 head_twice(struct state *s)
{
	return 2 * s->head;
}

static u32 looped(struct state *s)
{
	loop(5, add_turn, &s, 0);
	return s->count;
}

IDIOM(chosen_function_has_a_callback)
{
	u32 (*f)(struct state *) = s->kind & 1 ? head_twice : looped;
	return f(s);
}

/* A loop with several entries. */

struct co {
	int line;
	u32 i, j;
};

static int resume(struct co *c, struct state *s, u32 *out)
{
	switch (c->line) {
	case 0:
		for (c->i = 0; c->i < 4; c->i++)
			for (c->j = 0; c->j < c->i; c->j++) {
				*out = s->words[c->i * 4 + c->j];
				c->line = 1;
				return 1;
			case 1:;
			}
	}
	return 0;
}

IDIOM(coroutine_is_resumed)
{
	struct co c = {};
	u32 x, r = 0;
	while (resume(&c, s, &x))
		r = r * 5 + x;
	return r;
}

/* Checked arithmetic. */

IDIOM(signed_sum_is_checked_for_overflow)
{
	int i;
	if (s->number < 0)
		return 0;
	if (__builtin_add_overflow(s->number, 5, &i))
		return 1;
	if (i >= 16)
		return 2;
	return s->words[i];
}

IDIOM(product_and_sum_are_checked_for_overflow)
{
	u32 off, stop;
	if (__builtin_mul_overflow(s->count, 12u, &off) ||
	    __builtin_add_overflow(off, (u32)s->length, &stop) || stop > 256)
		return -1;
	u32 r = 0;
	for (u32 i = off; i < stop; i++)
		r += s->bytes[i];
	return r;
}

/* Indices that a local array holds. */

IDIOM(deferred_work_is_listed)
{
	u8 pending[6];
	int n = 0;
	for (int i = 0; i < 6; i++) {
		if (s->bytes[i] == 0)
			goto out;
		if (s->bytes[i] & 1)
			pending[n++] = i;
	}
out:
	while (n--)
		s->words[pending[n]]++;
	return n;
}

IDIOM(indices_are_sorted)
{
	u8 order[8];
	for (int i = 0; i < 8; i++)
		order[i] = i;
	for (int i = 1; i < 8; i++)
		for (int j = i; j > 0 && s->words[order[j]] < s->words[order[j - 1]]; j--) {
			u8 t = order[j];
			order[j] = order[j - 1];
			order[j - 1] = t;
		}
	return s->words[order[3]];
}

/* A second loop takes what the first has left. */

IDIOM(chunks_come_before_the_rest)
{
	u8 *a = s->bytes, *e = a + s->kind % 64;
	u32 r = 0;
	while (e - a >= 4) {
		r ^= a[0] | a[3] << 8;
		a += 4;
	}
	while (a != e)
		r += *a++;
	return r;
}

IDIOM(chunks_are_counted_before_the_rest)
{
	u64 i = 0, n = s->kind % 64;
	u32 r = 0;
	for (; n - i >= 4; i += 4)
		r ^= s->bytes[i + 3];
	for (; i != n; i++)
		r += s->bytes[i];
	return r;
}

IDIOM(blanks_are_skipped_before_the_rest)
{
	u8 *a = s->bytes, *e = a + s->kind % 64;
	u32 r = 0;
	while (a != e && *a < 2)
		a++;
	while (a != e)
		r += *a++;
	return r;
}

/* A language with no `goto` dispatches on a state. */

IDIOM(flattened_walk)
{
	u8 *p, *last;
	u32 sum = 0;
	for (int state = 0;;)
		switch (state) {
		case 0:
			p = s->bytes;
			last = p + s->kind;
			state = 1;
			break;
		case 1:
			state = p != last ? 2 : 3;
			break;
		case 2:
			sum += *p++;
			state = 1;
			break;
		case 3:
			return sum;
		}
}

IDIOM(flattened_remainder)
{
	u32 count, at;
	for (int state = 0;;)
		switch (state) {
		case 0:
			count = s->count;
			state = count == 0 ? 3 : 1;
			break;
		case 1:
			at = s->head % count;
			state = count > 16 ? 3 : 2;
			break;
		case 2:
			return ++s->words[at];
		case 3:
			return 0;
		}
}

/* This one stays a loop, in which the check of the packet comes after the access. */
IDIOM(counted_states)
{
	for (int state = 0;; s->count++)
		switch (state) {
		case 0:
			state = s->kind & 1 ? 2 : 3;
			break;
		case 9:
			return data[19];
		case 2:
			state = data + 20 > end ? 3 : 9;
			break;
		case 3:
			return 0;
		}
}

/* An emulator packs the outcome of a comparison into a word of flags. */
static u32 flags_of_difference(u32 a, u32 b)
{
	return (a == b) << 6 | (a < b) | (a - b) >> 31 << 7;
}

IDIOM(carry_is_the_check)
{
	if (!(flags_of_difference(s->count, 16) & 1))
		return 0;
	return s->words[s->count];
}

static int order_of(u32 a, u32 b)
{
	return (a > b) - (a < b);
}

IDIOM(order_is_the_check)
{
	return order_of(s->count, 16) == -1 ? s->words[s->count] : 0;
}
