/* What the kernel accepts only with the right BTF: a list, a kptr, kfuncs, CO-RE and struct_ops. */
#define SEC(name) __attribute__((section(name), used))
#define KFUNC __attribute__((section(".ksyms")))
#define INLINE static inline __attribute__((always_inline))

struct bpf_spin_lock { unsigned value; };
struct bpf_list_head { long opaque[2]; };
struct bpf_list_node { long opaque[3]; };
struct task_struct { int tgid; } __attribute__((preserve_access_index));
struct __sk_buff { unsigned len; };

struct item { struct bpf_list_node node; long number; };
struct stashed { long number; };
struct slot { struct stashed __attribute__((btf_type_tag("kptr"))) *pointer; };

/* libbpf maps a section into memory unless all in it is hidden. */
#define HIDDEN __attribute__((visibility("hidden")))
HIDDEN struct bpf_spin_lock lock SEC(".data.list");
HIDDEN struct bpf_list_head head SEC(".data.list")
    __attribute__((btf_decl_tag("contains:item:node")));
struct { int (*type)[2], (*max_entries)[1], *key; struct slot *value; } slots SEC(".maps");

extern void *bpf_obj_new_impl(unsigned long long, void *) KFUNC;
extern void bpf_obj_drop_impl(void *, void *) KFUNC;
extern int bpf_list_push_back_impl(struct bpf_list_head *, struct bpf_list_node *, void *,
                                   unsigned long long) KFUNC;
extern struct bpf_list_node *bpf_list_pop_front(struct bpf_list_head *) KFUNC;
#define lookup ((void *(*)(void *, void *))1)
#define spin_lock ((long (*)(void *))93)
#define spin_unlock ((long (*)(void *))94)
#define pid_tgid ((long (*)(void))14)
#define current_task ((struct task_struct *(*)(void))158)
#define exchange ((void *(*)(void *, void *))194)
#define NEW(type) ((type *)bpf_obj_new_impl(__builtin_btf_type_id(*(type *)0, 0), 0))

SEC("tc") int list(struct __sk_buff *packet) {
    struct item *item = NEW(struct item);
    if (!item)
        return -1;
    item->number = packet->len;
    spin_lock(&lock);
    bpf_list_push_back_impl(&head, &item->node, 0, 0);
    item = (struct item *)bpf_list_pop_front(&head);
    spin_unlock(&lock);
    if (!item)
        return -1;
    int number = item->number;
    bpf_obj_drop_impl(item, 0);
    return number;
}

/* Gives the length of the packet before. */
SEC("tc") int stash(struct __sk_buff *packet) {
    int key = 0;
    struct slot *slot = lookup(&slots, &key);
    struct stashed *stashed = slot ? NEW(struct stashed) : 0;
    if (!stashed)
        return -1;
    stashed->number = packet->len;
    stashed = exchange(&slot->pointer, stashed);
    if (!stashed)
        return 0;
    int number = stashed->number;
    bpf_obj_drop_impl(stashed, 0);
    return number;
}

struct pair { int left, right; };

__attribute__((noinline)) int sum(void *context __attribute__((btf_decl_tag("arg:ctx"))),
                                  struct pair *pair) {
    return pair ? pair->left + pair->right + ((struct __sk_buff *)context)->len : 0;
}

/* The optimiser removes the first parameter. */
static __attribute__((noinline)) int twice(struct __sk_buff *unused, int number) {
    return 2 * number;
}

SEC("tc") int calls(struct __sk_buff *packet) {
    struct pair pair = {1, 2};
    return twice(packet, sum(packet, &pair));
}

SEC("raw_tp") int relocated(void *context) {
    return current_task()->tgid == pid_tgid() >> 32;
}

struct sock;
struct tcp_congestion_ops { unsigned (*ssthresh)(struct sock *); char name[16]; };

SEC("struct_ops") unsigned threshold(void *context) { return 2; }
SEC(".struct_ops") struct tcp_congestion_ops operations = {(void *)threshold, "test"};

char license[] SEC("license") = "GPL";
