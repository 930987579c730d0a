/* Tracers' code whose paths the verifier could tell apart in vain. It is only loaded. */
typedef unsigned int u32;
typedef unsigned long long u64;

#define PROBE __attribute__((section("raw_tp"))) int

struct qstr {
	u32 hash, len;
	const unsigned char *name;
} __attribute__((preserve_access_index));

static long (*const read)(void *, u32, const void *) = (void *)113;
static long (*const read_text)(void *, u32, const void *) = (void *)115;

char licence[] __attribute__((section("license"), used)) = "GPL";

char path[0x2000 + 256];
u32 result;

/* A path is put together from its end. Only the masks keep the cursor in the buffer. */
PROBE names_are_prepended(u64 *arguments)
{
	u32 cursor = 0x2000, device = 0;
	struct qstr entry;
	if (arguments[1])
		read(&device, sizeof device, (void *)arguments[1]);
	for (int i = 0; i < 96; i++) {
		read(&entry, sizeof entry, (void *)arguments[0]);
		if (!entry.name)
			continue;
		int copied = read_text(&path[(cursor - entry.len) & 0x1fff], 256, entry.name);
		if (copied <= 1)
			break;
		path[--cursor & 0x1fff] = '/';
		cursor -= copied - 1;
	}
	result = cursor == 0x2000 ? device : 0;
	return 0;
}

#define TRANSLATE(from, to) \
	if (flags & (from)) \
		translated |= (to)

/* The last test shares bits with earlier ones, and no two bits move by the same shift. */
PROBE flags_are_translated(u64 *arguments)
{
	u32 flags = arguments[0], translated = 0;
	TRANSLATE(0x1, 0x1000);
	TRANSLATE(0x2, 0x800);
	TRANSLATE(0x4, 0x400);
	TRANSLATE(0x8, 0x200);
	TRANSLATE(0x10, 0x100);
	TRANSLATE(0x20, 0x80);
	TRANSLATE(0x80, 0x40);
	TRANSLATE(0x100, 0x20);
	TRANSLATE(0x200, 0x10);
	TRANSLATE(0x400, 0x8);
	TRANSLATE(0x800, 0x4);
	TRANSLATE(0x1000, 0x2);
	TRANSLATE(0x3, 0x1);
	result = translated;
	return 0;
}
