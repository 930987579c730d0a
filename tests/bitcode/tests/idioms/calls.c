/* More such programs, whose functions are too large to be inlined for their cost. */

static volatile u32 noise;

#define TWICE(it) ((void)it, (void)it)
#define LARGE TWICE(TWICE(TWICE(TWICE(TWICE(TWICE(noise))))))

/* Pointers into the stack are returned, or stored in a caller's frame. */

static char *find_char(char *text, u32 n, char c)
{
	LARGE;
	for (u32 i = 0; i < n; i++)
		if (text[i] == c)
			return text + i;
	return 0;
}

IDIOM(find_in_local)
{
	char name[16];
	__builtin_memcpy(name, s->name, 16);
	char *a = find_char(name, 16, 1), *b = find_char(name, 16, 2);
	if (a)
		*a = 9;
	if (b)
		*b = 7;
	__builtin_memcpy(s->name, name, 16);
	return a != 0;
}

struct pt {
	int x, y;
};

static struct pt *nearer(struct pt *a, struct pt *b)
{
	LARGE;
	int p = a->x * (long)a->x + a->y, q = b->x * (long)b->x + b->y;
	return p < q ? a : b;
}

IDIOM(nearer_point)
{
	struct pt a = { s->bytes[0], s->bytes[1] }, b = { s->bytes[2], s->bytes[3] },
		  c = { s->bytes[4], s->bytes[5] };
	struct pt *best = nearer(nearer(&a, &b), &c);
	best->x++;
	return a.x + b.x * 3 + c.x * 5;
}

static u32 parse_number(const char *text, const char **rest)
{
	LARGE;
	u32 n = 0;
	int i = 0;
	for (; i < 4 && text[i] >= 1 && text[i] <= 9; i++)
		n = n * 10 + text[i];
	*rest = text + i;
	return n;
}

IDIOM(strtol_endptr)
{
	char text[16];
	const char *rest;
	__builtin_memcpy(text, s->name, 16);
	u32 major = parse_number(text, &rest);
	if (*rest != 0)
		return 1;
	u32 minor = parse_number(rest + 1, &rest);
	return major * 1000 + minor + *rest;
}

static char *put_byte(char *at, u8 value)
{
	LARGE;
	at[0] = "0123456789abcdef"[value >> 4];
	at[1] = "0123456789abcdef"[value & 15];
	return at + 2;
}

IDIOM(put_returns_end)
{
	char text[32] = {}, *at = text;
	for (int i = 0; i < 6; i++) {
		at = put_byte(at, s->bytes[i]);
		*at++ = ':';
	}
	at = put_byte(at, s->kind);
	__builtin_memcpy(s->name, text, 32);
	return at - text;
}

struct view {
	u8 *start;
	u64 length;
};

static void subslice(struct view *out, const struct view *in, u64 from)
{
	LARGE;
	if (from > in->length)
		from = in->length;
	out->start = in->start + from;
	out->length = in->length - from;
}

static int first_of(const struct view *in)
{
	LARGE;
	return in->length ? in->start[0] : -1;
}

IDIOM(slices_of_local)
{
	u8 buffer[24];
	__builtin_memcpy(buffer, s->bytes, 24);
	struct view all = { buffer, 24 }, a, b;
	subslice(&a, &all, s->kind);
	subslice(&b, &all, s->length);
	return first_of(&a) + first_of(&b);
}

static void swap_pointers(u32 **a, u32 **b)
{
	LARGE;
	if (**a > **b) {
		u32 *t = *a;
		*a = *b;
		*b = t;
	}
}

IDIOM(sort_pointers)
{
	u32 x = s->count, y = s->head, z = s->kind, *a = &x, *b = &y, *c = &z;
	swap_pointers(&a, &b);
	swap_pointers(&b, &c);
	swap_pointers(&a, &b);
	*b += 1;
	return x + 2 * y + 3 * z;
}

struct node {
	struct node *next;
	u32 value;
};

static void push_front(struct node **head, struct node *node, u32 value)
{
	LARGE;
	node->value = value * 3 + (value >> 2);
	node->next = *head;
	*head = node;
}

IDIOM(list_of_locals)
{
	struct node a, b, c, *head = 0;
	push_front(&head, &a, s->count);
	if (s->kind & 1)
		push_front(&head, &b, s->head);
	push_front(&head, &c, s->length);
	u32 sum = 0;
	for (struct node *n = head; n; n = n->next)
		sum = sum * 7 + n->value;
	return sum;
}

static u32 *counter_or(u32 key, u32 *spare)
{
	LARGE;
	struct state *s = lookup(&states, &key);
	if (!s) {
		*spare = 0;
		return spare;
	}
	return &s->count;
}

IDIOM(lookup_or_default)
{
	u32 spare;
	++*counter_or(s->kind & 4, &spare);
	++*counter_or(9, &spare);
	return spare;
}

struct value {
	u8 tag;

	union {
		long number;
		char *text;
	};
};

static void make_text(struct value *v, char *text)
{
	LARGE;
	v->tag = 1;
	v->text = text;
	if (text[0] == 0)
		v->tag = 2;
}

static long weigh(const struct value *v)
{
	LARGE;
	return v->tag == 1 ? v->text[0] + v->text[1] : v->tag == 2 ? 0 : v->number;
}

IDIOM(tagged_values)
{
	char text[8];
	struct value a, b;
	__builtin_memcpy(text, s->name, 8);
	make_text(&a, text);
	if (s->kind & 1)
		make_text(&b, text + 2);
	else
		b.tag = 0, b.number = s->count;
	return weigh(&a) + weigh(&b);
}

/* Accesses to a caller's frame are misaligned. */

struct __attribute__((packed)) addresses {
	u32 from, to;
};

static u32 mix_addresses(const struct addresses *it)
{
	LARGE;
	return it->from * 31 + it->to;
}

static u32 mix_payload(const u8 *frame)
{
	LARGE;
	return mix_addresses((const void *)(frame + 14));
}

IDIOM(header_in_a_copy)
{
	u8 frame[32];
	__builtin_memcpy(frame, s->bytes, sizeof frame);
	return mix_payload(frame) + mix_payload(frame + 8) + mix_addresses((void *)(frame + s->kind % 4));
}

/* Indices and limits lie in narrow fields of a record. */

struct range {
	int next, end;
};

static int advance(struct range *r, int *out)
{
	LARGE;
	if (r->next >= r->end)
		return 0;
	*out = r->next++;
	return 1;
}

IDIOM(range_object)
{
	struct range r = { 0, 16 };
	int i, sum = 0;
	while (advance(&r, &i))
		sum += s->words[i] & 255;
	struct range q = { 3, 9 };
	while (advance(&q, &i))
		sum += s->bytes[i];
	return sum;
}

struct stack {
	u32 size;
	u32 items[8];
};

static int push(struct stack *k, u32 v)
{
	LARGE;
	if (k->size >= 8)
		return 0;
	k->items[k->size++] = v;
	return 1;
}

static u32 pop(struct stack *k)
{
	LARGE;
	if (k->size == 0)
		return 0;
	return k->items[--k->size];
}

IDIOM(stack_object)
{
	struct stack k = {};
	for (int i = 0; i < 6; i++) {
		if (s->bytes[i] & 1)
			push(&k, s->words[i]);
		else
			s->number ^= pop(&k);
	}
	push(&k, 1);
	return pop(&k) + k.size;
}

struct ring {
	u32 head, tail;
	u32 items[8];
};

static u32 wrapped(u32 i)
{
	return i == 7 ? 0 : i + 1;
}

static void enqueue(struct ring *r, u32 v)
{
	LARGE;
	if (wrapped(r->tail) != r->head) {
		r->items[r->tail] = v;
		r->tail = wrapped(r->tail);
	}
}

static u32 dequeue(struct ring *r)
{
	LARGE;
	if (r->head == r->tail)
		return 0;
	u32 v = r->items[r->head];
	r->head = wrapped(r->head);
	return v;
}

IDIOM(ring_object)
{
	struct ring r = {};
	enqueue(&r, s->count);
	if (s->kind & 1)
		enqueue(&r, s->head);
	u32 a = dequeue(&r);
	enqueue(&r, 4);
	return a + dequeue(&r);
}

struct out {
	u32 length;
	u8 bytes[60];
};

static void emit(struct out *o, const u8 *from, u32 n)
{
	LARGE;
	if (o->length + n > sizeof o->bytes || n > 16)
		return;
	copy(o->bytes + o->length, n, from);
	o->length += n;
}

IDIOM(output_object)
{
	struct out o = {};
	emit(&o, s->bytes, s->kind & 15);
	emit(&o, (u8 *)s->name, s->length & 15);
	emit(&o, s->bytes + 9, 4);
	__builtin_memcpy(s->bytes + 100, &o, sizeof o);
	return o.length;
}

struct matrix {
	u32 rows, columns;
	u32 *cells;
};

static u32 *cell(const struct matrix *m, u32 r, u32 c)
{
	LARGE;
	return &m->cells[r * m->columns + c];
}

IDIOM(matrix_view)
{
	struct matrix m = { 4, 4, s->words };
	u32 sum = 0;
	for (u32 r = 0; r < m.rows; r++)
		sum += *cell(&m, r, r) + *cell(&m, r, 3 - r);
	return sum;
}

struct vm {
	u32 pc, sp;
	u32 stack[8];
};

static u8 fetch(struct vm *v, const u8 *code)
{
	LARGE;
	return code[v->pc++ & 63];
}

static void vm_push(struct vm *v, u32 x)
{
	LARGE;
	v->stack[v->sp & 7] = x;
	v->sp++;
}

IDIOM(machine_in_a_record)
{
	struct vm v = {};
	while (v.pc < 12) {
		u8 op = fetch(&v, s->bytes);
		if (op & 1)
			vm_push(&v, fetch(&v, s->bytes));
		else
			vm_push(&v, op);
	}
	return v.stack[0] + v.sp;
}

struct packet {
	u8 *data, *end;
	u16 l3, l4;
};

static int parse(struct packet *p)
{
	LARGE;
	if (p->data + 15 > p->end)
		return 0;
	p->l3 = 14;
	p->l4 = 14 + (p->data[14] & 15) * 4;
	return p->data + p->l4 + 4 <= p->end;
}

static u32 port(const struct packet *p, int which)
{
	LARGE;
	return p->data[p->l4 + which * 2];
}

IDIOM(parsed_offsets)
{
	struct packet p = { data, end };
	if (!parse(&p))
		return 1;
	return port(&p, 0) * 256 + port(&p, 1);
}

static void record(struct state *s, u32 v)
{
	s->totals[s->count] += v;
	LARGE;
}

IDIOM(validated_by_caller)
{
	if (s->count >= 32)
		return 1;
	record(s, 3);
	if (s->count >= 16)
		return 1;
	record(s, s->kind);
	return 2;
}

/* A result is in range by what the caller passes. */

static u32 bucket_of(u32 hash, u32 buckets)
{
	LARGE;
	hash ^= hash >> 16;
	hash *= 0x45d9f3b;
	hash ^= hash >> 16;
	return hash % buckets;
}

IDIOM(bucket_helper)
{
	s->totals[bucket_of(s->count, 31)]++;
	return s->words[bucket_of(s->head, 13)];
}

static u32 distance(u32 from, u32 to)
{
	LARGE;
	return to - from;
}

IDIOM(ordered_by_caller)
{
	u32 a = s->count, b = s->head;
	if (a > b || b > 31)
		return 1;
	s->totals[distance(a, b)]++;
	s->totals[distance(0, a)]++;
	return 2;
}

static u32 next_slot(u32 slot, u32 size)
{
	LARGE;
	return slot + 1 == size ? 0 : slot + 1;
}

static u32 home(u32 key, u32 size)
{
	LARGE;
	return key % size;
}

IDIOM(probing_helpers)
{
	u32 slot = home(s->count, 13);
	for (int i = 0; i < 13 && s->words[slot] != s->count; i++)
		slot = next_slot(slot, 13);
	return s->words[slot] + s->words[next_slot(home(s->head, 7), 7)];
}

static int byte_at(const u8 *p, u64 n, u64 i)
{
	LARGE;
	return i < n ? p[i] : -1;
}

IDIOM(tail_slice)
{
	u64 from = s->count;
	if (from > 256)
		return 1;
	const u8 *p = (u8 *)s->totals + from;
	return byte_at(p, 256 - from, s->head) + byte_at(p, 256 - from, s->kind);
}

static u32 load16(const u8 *p)
{
	return p[0] << 8 | p[1];
}

static u32 load32(const u8 *p)
{
	LARGE;
	return load16(p) << 16 | load16(p + 2);
}

IDIOM(reads_in_callees)
{
	u32 n = end - data;
	if (n < 16)
		return 1;
	u32 at = load16(data + 2) & 31;
	if (at + 4 > n)
		return load32(data + 12);
	return load32(data + at);
}

static u32 bytes_left(u8 *p, u8 *end)
{
	LARGE;
	return end - p;
}

IDIOM(length_accessor)
{
	if (bytes_left(data, end) < 20)
		return 1;
	u8 *p = data + (data[19] & 15);
	if (bytes_left(p, end) < 4)
		return 2;
	return p[3];
}

/* A field of the packet outlasts a call that cannot write it, and no other. */

static void note_reason(u32 key)
{
	LARGE;
	struct state *t = lookup(&states, &key);
	if (t)
		t->number ^= 1;
}

static void decrement(u8 *byte)
{
	LARGE;
	--*byte;
}

IDIOM(packet_field_across_calls)
{
	if (data + 4 > end)
		return 1;
	if (data[1] >= 16) {
		note_reason(1);
		return 2;
	}
	note_reason(0);
	decrement(s->bytes);
	u32 word = s->words[data[1]];
	decrement(data + 1);
	return data[1] < 16 ? word + s->words[data[1]] : word;
}

/* So does a field of a map's value outlast the reading of a setting. */

static const volatile u8 is_enabled = 1;

IDIOM(setting_between_check_and_use)
{
	if (s->count >= 16 || !is_enabled)
		return 1;
	return s->words[s->count];
}

/* Counters stay in memory. */

IDIOM(chosen_counter)
{
	int a, b, *p = s->kind & 1 ? &a : &b;
	u32 sum = 0;
	for (a = 0; a < 4; a++)
		for (b = 0; b < 4; b++)
			sum += s->words[*p];
	return sum;
}

IDIOM(counter_in_the_map)
{
	u32 sum = 0;
	for (s->count = 0; s->count < 16; s->count++)
		sum += s->words[s->count];
	return sum;
}

IDIOM(drain_in_the_map)
{
	u32 sum = 0;
	if (s->count > 16)
		return 1;
	while (s->count > 0) {
		s->count--;
		sum += s->words[s->count];
	}
	return sum;
}

IDIOM(pad_in_the_map)
{
	while (s->length < 32) {
		s->name[s->length] = ' ';
		s->length++;
	}
	return 2;
}

static u64 turn;

IDIOM(counter_in_a_global)
{
	u32 sum = 0;
	for (turn = 0; turn < 12; turn++)
		if (s->words[turn] & 1)
			sum += turn;
	turn = s->kind & 15;
	while (turn != 0) {
		turn--;
		sum ^= s->words[turn];
	}
	return sum;
}

/* A table that is not declared constant. */

static const char *protocols[] = { "tcp", "udp", "icmp", "sctp" };

IDIOM(table_without_const)
{
	return protocols[s->kind & 3][s->length & 1];
}
