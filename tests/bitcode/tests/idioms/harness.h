/* What the idioms are written against. For BPF an idiom is an XDP program. Elsewhere `main` runs it. */
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

struct state {
	u32 count, head;
	u16 length;
	u8 kind;
	signed char step;
	int number;
	u32 words[16];
	char name[32];
	u8 bytes[256];
	u64 totals[32];
};

#define NOINLINE static __attribute__((noinline))

#ifdef __bpf__

struct xdp_md {
	u32 data, data_end;
};

struct {
	int (*type)[2];
	int (*max_entries)[4];
	u32 *key;
	struct state *value;
} states __attribute__((section(".maps"), used));

char license[] __attribute__((section("license"), used)) = "GPL";

static void *(*const lookup)(void *, const void *) = (void *)1;
static long (*const copy)(void *, u32, const void *) = (void *)113;
static long (*const loop)(u32, void *, void *, u64) = (void *)181;

#define IDIOM(name)                                                                   \
	static int name##_body(struct state *s, u8 *data, u8 *end);                   \
	__attribute__((section("xdp"))) int name(struct xdp_md *context)              \
	{                                                                             \
		u32 first = 0;                                                        \
		struct state *s = lookup(&states, &first);                            \
		if (!s)                                                               \
			return 0;                                                     \
		return name##_body(s, (u8 *)(long)context->data,                      \
				   (u8 *)(long)context->data_end);                    \
	}                                                                             \
	static int name##_body(struct state *s, u8 *data, u8 *end)

#else

#include <stdio.h>
#include <string.h>

static struct state states[4];

static void *lookup(void *map, const u32 *key)
{
	return *key < 4 ? &states[*key] : 0;
}

static long copy(void *to, u32 size, const void *from)
{
	memmove(to, from, size);
	return 0;
}

static long loop(u32 count, long (*callback)(u32, void *), void *context, u64 flags)
{
	for (u32 index = 0; index < count && !callback(index, context); index++)
		;
	return 0;
}

typedef int idiom(struct state *s, u8 *data, u8 *end);

static idiom *idioms[512];
static int count;

#define IDIOM(name)                                               \
	static idiom name;                                        \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		idioms[count++] = name;                           \
	}                                                         \
	static int name(struct state *s, u8 *data, u8 *end)

/* Reads states, each with a packet's length and bytes. Writes each idiom's result and new state. */
int main(void)
{
	struct state state;
	u8 length, given[256], packet[256];

	while (fread(&state, sizeof state, 1, stdin) && fread(&length, 1, 1, stdin) &&
	       fread(given, length, 1, stdin)) {
		for (int index = 0; index < count; index++) {
			states[0] = state;
			memcpy(packet, given, length);
			int result = idioms[index](states, packet, packet + length);
			fwrite(&result, sizeof result, 1, stdout);
			fwrite(states, sizeof state, 1, stdout);
		}
	}
}

#endif
