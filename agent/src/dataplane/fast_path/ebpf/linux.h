// The few parts of Linux's eBPF interface that the flow cache uses. That interface is stable, and with these the build
// needs clang and no headers.

#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
// The compiler moves no access to memory across this.
#define BARRIER() __asm__ __volatile__("" ::: "memory")

// Converts between network and host byte order, in either direction.
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define BE16(value) __builtin_bswap16(value)
#else
#define BE16(value) (value)
#endif

// The kernel's `struct __sk_buff`. Fields that are not used here only keep their places.
struct packet {
    u32 len, pkt_type, mark, queue_mapping, protocol, vlan_present, vlan_tci, vlan_proto, priority;
    u32 ingress_ifindex, ifindex, tc_index, cb[5], hash, tc_classid, data, data_end;
    u32 unused[23];
    u32 gso_size;
};
_Static_assert(__builtin_offsetof(struct packet, gso_size) == 176, "struct __sk_buff");

// A map, as aya reads it from the section `maps`.
struct map {
    u32 type, key_size, value_size, max_entries, flags;
};

enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PER_CPU_ARRAY = 6, MAP_RING_BUFFER = 27 };
enum { MAP_NO_PREALLOC = 1 };
enum { TCX_NEXT = -1, TCX_DROP = 2 };
enum { PACKET_HOST = 0 };
// Flags of `l4_csum_replace`. With the second, a checksum of zero means that there is none.
enum { CSUM_PSEUDO_HEADER = 1 << 4, CSUM_OPTIONAL = 1 << 5 };

static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const l4_csum_replace)(struct packet *, u32 offset, u64 from, u64 to, u64 flags) = (void *)11;
static long (*const redirect)(u32 ifindex, u64 flags) = (void *)23;
static long (*const skb_change_tail)(struct packet *, u32 length, u64 flags) = (void *)38;
static long (*const skb_pull_data)(struct packet *, u32 length) = (void *)39;
static long (*const skb_change_head)(struct packet *, u32 length, u64 flags) = (void *)43;
static long (*const ringbuf_output)(void *ring, const void *data, u64 size, u64 flags) = (void *)130;
static u64 (*const ktime_get_coarse_ns)(void) = (void *)160;
