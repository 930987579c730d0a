/* Loops that the verifier accepts only once a turn brings it no new state. They are only loaded. */
typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern __attribute__((section(".ksyms")))
#define INLINE static __attribute__((always_inline))

struct bpf_iter_num {
	u64 opaque;
};

KERNEL int bpf_iter_num_new(struct bpf_iter_num *iterator, int start, int end);
KERNEL int *bpf_iter_num_next(struct bpf_iter_num *iterator);
KERNEL void bpf_iter_num_destroy(struct bpf_iter_num *iterator);

#define ITERATOR(name, end)                                                  \
	struct bpf_iter_num name __attribute__((cleanup(bpf_iter_num_destroy))); \
	bpf_iter_num_new(&name, 0, end)

static u32 (*const random_word)(void) = (void *)7;

char licence[] __attribute__((section("license"), used)) = "GPL";

u32 total;

/* The result is set on one way out of the block, and each way ends the iterator. */
INLINE u32 first_below(u32 limit)
{
	{
		ITERATOR(tries, 100);
		while (bpf_iter_num_next(&tries)) {
			u32 found = random_word() & 255;
			if (found < limit)
				return found;
		}
	}
	return limit;
}

__attribute__((section("syscall"))) int searches_in_each_turn(void *context)
{
	ITERATOR(turns, 1000);
	while (bpf_iter_num_next(&turns)) {
		total += first_below(10);
		total += first_below(20);
		total += first_below(30);
		total += first_below(40);
	}
	return 0;
}

/* The exit that compares the counts comes before the loop's body in the order of the blocks. */
__attribute__((noinline)) int passes(u64 key)
{
	return key == total;
}

__attribute__((section("syscall"))) int compares_two_counts(u64 *context)
{
	u32 tried = 0, passed = 0;
	u64 key = *context;
	ITERATOR(turns, 1000);
	while (bpf_iter_num_next(&turns)) {
		passed += passes(key) == 0;
		key += passes(key);
		tried++;
	}
	tried -= passed;
	return tried ? -1 : 0;
}
