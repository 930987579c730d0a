// Counts IPv4 packets by protocol, and drops those of one protocol.
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_endian.h>

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, __u8);
	__type(value, __u64);
} counts SEC(".maps");

struct { __u32 type, key_size, value_size, max_entries, flags; } longest SEC("maps") = { BPF_MAP_TYPE_ARRAY, 4, 4, 1 };

const volatile __u8 dropped = 17;
static const __u16 weights[4] = { 3, 5, 7, 11 };

__attribute__((noinline)) int weigh(int x)
{
	return weights[x & 3] * x;
}

SEC("xdp")
int count(struct xdp_md *context)
{
	void *start = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	struct ethhdr *ethernet = start;
	struct iphdr *ip = (void *)(ethernet + 1);
	if ((void *)(ip + 1) > end || ethernet->h_proto != bpf_htons(ETH_P_IP))
		return XDP_PASS;

	__u8 protocol = ip->protocol;
	__u32 zero = 0, *most = bpf_map_lookup_elem(&longest, &zero);
	if (most && *most < bpf_ntohs(ip->tot_len))
		*most = bpf_ntohs(ip->tot_len);
	__u64 first = 1, *seen = bpf_map_lookup_elem(&counts, &protocol);
	if (seen)
		__sync_fetch_and_add(seen, 1);
	else
		bpf_map_update_elem(&counts, &protocol, &first, BPF_ANY);
	return protocol == dropped ? XDP_DROP : XDP_PASS;
}

char LICENSE[] SEC("license") = "GPL";
