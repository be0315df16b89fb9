// A cache of what the kernel does with the packets of a busy connection. It decides nothing by itself.
//
// At a device's ingress, a packet is either forwarded from an entry or left to the slow path: conntrack, the rules and
// routing. Some of the latter are samples. If the egress program sees a sample leave, it knows the outcome: the new
// addresses, the device and the link addresses. The agent makes an entry of that, and an entry is used only for as long
// as samples keep ending in the same way.
//
// The verifier's rules for programs without CAP_PERFMON apply. So every offset into a packet is a constant. And since
// each write to the stack gets a costly barrier against speculation, what must outlive a call is kept in `processor`.

#include "flow_cache.h"

// After this, the next packet is a sample. That also keeps conntrack's entry and the neighbour fresh.
#define LEASE_NS 1000000000ull
// A direction is busy once it has this many packets in one period of 2^31 ns. Caching fewer costs more than it saves.
#define BUSY_PACKETS 128
#define PERIOD_SHIFT 31
// A direction loses its tally if it is silent while others send this many packets.
#define MAX_RIVALS 16
// The top bits of a key's hash give its group in the filter, and fewer of them its tally.
#define GROUP_BITS 15
#define TALLY_BITS 12
// The agent must hear of an entry before its TCP sequence numbers have gone half way round.
#define REVIEW_BYTES_SHIFT 28

enum { RAW_IP = 0, ETHERNET = 14, MIN_FRAME = 60, ETHERTYPE_IPV4 = 0x0800 };
enum { IP_HEADER = 20, TCP_HEADER = 20, UDP_HEADER = 8, TCP_CHECKSUM = 16, UDP_CHECKSUM = 6 };
enum { PROTOCOL_TCP = 6, PROTOCOL_UDP = 17, IPV4_WITHOUT_OPTIONS = 0x45, FRAGMENT_BITS = 0x3fff, DSCP_BITS = 0xfc };
enum { FIN = 0x01, SYN = 0x02, RST = 0x04, ACK = 0x10, URG = 0x20 };

// An IPv4 header without options, and what follows it. Only TCP has the last three fields.
struct headers {
    u8 version_and_length, tos;
    u16 length, id, fragment;
    u8 ttl, protocol;
    u16 checksum;
    u32 source, destination, ports;
    union {
        u16 udp_length;
        u32 sequence;
    };
    u32 acknowledgement;
    u8 data_offset, tcp_flags;
};

// Counts the packets of one direction that has no entry.
struct tally {
    u32 fingerprint;
    u16 period;
    u8 packets;
    // The packets of other directions since its last.
    u8 rivals;
};

// The kernel forwards a packet on the processor that received it, and before the next one.
struct processor {
    // The key of the packet at the ingress. It comes first, so that its address takes no register of its own.
    struct crossing key;
    u64 cached_packets;
    // More about that packet. These are volatile, so that no copy is kept on the stack.
    volatile u64 now;
    volatile u32 hash, place, ip_length, wire_size;
    // The sample that is on its way. Its key's device is 0 if there is none.
    struct report sample;
    u32 generation, size;
    u16 id, length;
    u8 ttl, tos;
};

// The agent sets the sizes that are 0 here.
struct map SECTION("maps") entries = {MAP_HASH, sizeof(struct crossing), sizeof(struct entry), 0, MAP_NO_PREALLOC};
struct map SECTION("maps") site_bytes = {MAP_ARRAY, sizeof(u32), sizeof(u64), 0, 0};
// A bit for each group, which the agent sets while the group has an entry.
struct map SECTION("maps") filter = {MAP_ARRAY, sizeof(u32), sizeof(u64), (1 << GROUP_BITS) / 64, 0};
struct map SECTION("maps") tallies = {MAP_ARRAY, sizeof(u32), sizeof(struct tally), 1 << TALLY_BITS, 0};
struct map SECTION("maps") processors = {MAP_PER_CPU_ARRAY, sizeof(u32), sizeof(struct processor), 1, 0};
struct map SECTION("maps") reports = {MAP_RING_BUFFER, 0, 0, 64 << 10, 0};
// The agent raises this number whenever an outcome may have changed, which ends every lease.
struct map SECTION("maps") generation = {MAP_ARRAY, sizeof(u32), sizeof(u32), 1, 0};

// The key of a map that has one value.
static const volatile u32 THE_ONLY = 0;

INLINE void *only_value(struct map *map) { return map_lookup_elem(map, (const void *)&THE_ONLY); }

INLINE int has_bytes(struct packet *packet, const void *start, u32 count) {
    return start + count <= (void *)(long)packet->data_end;
}

// The headers of a whole IPv4 packet of TCP or UDP, or null for anything else.
INLINE struct headers *parse(struct packet *packet, u32 link_header) {
    if (packet->protocol != BE16(ETHERTYPE_IPV4) || packet->vlan_present)
        return 0;
    struct headers *headers = (void *)(long)packet->data + link_header;
    if (!has_bytes(packet, headers, IP_HEADER + TCP_HEADER)) {
        // A driver may have left the headers outside the packet's first buffer.
        u32 wanted = link_header + IP_HEADER + TCP_HEADER;
        skb_pull_data(packet, packet->len < wanted ? packet->len : wanted);
        headers = (void *)(long)packet->data + link_header;
        if (!has_bytes(packet, headers, IP_HEADER + UDP_HEADER))
            return 0;
    }
    if (headers->version_and_length != IPV4_WITHOUT_OPTIONS || headers->fragment & BE16(FRAGMENT_BITS))
        return 0;
    return headers->protocol == PROTOCOL_TCP || headers->protocol == PROTOCOL_UDP ? headers : 0;
}

INLINE u16 fold(u64 sum) {
    sum = (sum & 0xffffffff) + (sum >> 32);
    sum = (sum & 0xffff) + (sum >> 16);
    sum = (sum & 0xffff) + (sum >> 16);
    return sum + (sum >> 16);
}

INLINE u16 header_sum(const struct headers *headers) {
    const u32 *words = (const u32 *)headers;
    return fold((u64)words[0] + words[1] + words[2] + words[3] + words[4]);
}

INLINE int equal(const void *first, const void *second, u32 size) {
    const u64 *a = first, *b = second;
    u64 difference = 0;
#pragma unroll
    for (u32 word = 0; word < size / sizeof(u64); word++)
        difference |= a[word] ^ b[word];
    return !difference;
}

INLINE int is_udp(const struct crossing *key) { return !!(key->device & UDP_BIT); }

INLINE u32 hash_of(const struct crossing *key) {
    const u64 *words = (const u64 *)key, multiplier = 0x9e3779b97f4a7c15ull;
    u64 half = words[0] * multiplier;
    return ((half ^ half >> 32) + words[1]) * multiplier >> 32;
}

INLINE u32 group_of(u32 hash) { return hash >> (32 - GROUP_BITS); }

INLINE struct entry *find_entry(struct processor *processor) {
    processor->place = group_of(processor->hash) / 64;
    const u64 *word = map_lookup_elem(&filter, (const void *)&processor->place);
    return word && *word >> group_of(processor->hash) % 64 & 1 ? map_lookup_elem(&entries, &processor->key) : 0;
}

// True once in a period for a busy direction. Of two directions that share a tally, the second waits for its turn.
INLINE int has_become_busy(struct processor *processor) {
    processor->place = processor->hash >> (32 - TALLY_BITS);
    struct tally *tally = map_lookup_elem(&tallies, (const void *)&processor->place);
    if (!tally)
        return 0;
    u16 period = processor->now >> PERIOD_SHIFT;
    u32 fingerprint = processor->hash;
    int is_done = tally->packets >= BUSY_PACKETS;
    tally->rivals = tally->fingerprint == fingerprint ? 0 : tally->rivals + 1;
    if (tally->period != period || tally->rivals >= (is_done ? 1 : MAX_RIVALS)) {
        *tally = (struct tally){fingerprint, period, 1, 0};
        return 0;
    }
    return !is_done && tally->fingerprint == fingerprint && ++tally->packets == BUSY_PACKETS;
}

INLINE void ask_for_review(struct processor *processor, const struct entry *entry) {
    processor->sample.key = entry->key;
    processor->sample.kind = REVIEW;
    ringbuf_output(&reports, &processor->sample, sizeof(struct report), 0);
    processor->sample.key.device = 0;
}

// The entry is never used again. The agent removes it.
INLINE void close_entry(struct processor *processor, struct entry *entry) {
    if (!entry->is_closed) {
        entry->is_closed = 1;
        ask_for_review(processor, entry);
    }
}

INLINE void count_bytes(struct processor *processor, u32 counter) {
    processor->place = counter;
    u64 *total = counter ? map_lookup_elem(&site_bytes, (const void *)&processor->place) : 0;
    if (total)
        __sync_fetch_and_add(total, processor->ip_length);
}

// The kernel does this, because it knows how much of the checksum is left to a device.
INLINE int update_checksum(struct packet *packet, u32 link_header, const struct entry *entry, u32 from, u32 to, u32 flags) {
    u32 offset = link_header + IP_HEADER + (is_udp(&entry->key) ? UDP_CHECKSUM : TCP_CHECKSUM);
    return !l4_csum_replace(packet, offset, from, to, flags | (is_udp(&entry->key) ? CSUM_OPTIONAL : 0));
}

INLINE int rewrite(struct packet *packet, u32 link_header, struct headers *headers, const struct entry *entry) {
    const struct crossing *in = &entry->key, *out = &entry->outcome.out;
    headers->source = out->source;
    headers->destination = out->destination;
    headers->ports = out->ports;
    headers->ttl--;
    headers->checksum = 0;
    headers->checksum = ~header_sum(headers);

    u16 difference = fold((u64)~in->source + ~in->destination + out->source + out->destination);
    if (difference != 0xffff && !update_checksum(packet, link_header, entry, 0, difference, CSUM_PSEUDO_HEADER))
        return 0;
    return in->ports == out->ports || update_checksum(packet, link_header, entry, in->ports, out->ports, sizeof(u32));
}

// For a device without a link layer, the kernel takes the Ethernet header off by itself.
INLINE int frame(struct packet *packet, u32 link_header, const struct outcome *outcome) {
    if (!outcome->is_ethernet)
        return 1;
    if (link_header == RAW_IP && skb_change_head(packet, ETHERNET, 0))
        return 0;
    u32 *header = (void *)(long)packet->data;
    if (!has_bytes(packet, header, ETHERNET))
        return 0;
    header[0] = outcome->link_addresses[0];
    header[1] = outcome->link_addresses[1];
    header[2] = outcome->link_addresses[2];
    *(u16 *)&header[3] = BE16(ETHERTYPE_IPV4);
    return 1;
}

INLINE int forward(struct packet *packet, u32 link_header, struct headers *headers, struct processor *processor,
                   struct entry *entry) {
    processor->ip_length = BE16(headers->length);
    if (!rewrite(packet, link_header, headers, entry))
        return TCX_DROP;
    u32 unpadded = link_header + processor->ip_length;
    if ((packet->len > unpadded && skb_change_tail(packet, unpadded, 0)) || !frame(packet, link_header, &entry->outcome))
        return TCX_DROP;
    packet->mark = entry->outcome.mark;
    packet->priority = entry->outcome.priority;
    int verdict = redirect(entry->outcome.out.device, 0);
    // The kernel may give a removed entry's memory to another connection at once, even while it is being read here.
    BARRIER();
    if (!equal(&entry->key, &processor->key, sizeof(struct crossing)))
        return TCX_DROP;

    processor->cached_packets++;
    count_bytes(processor, entry->received_counter);
    count_bytes(processor, entry->sent_counter);
    u64 before = entry->bytes, after = before + processor->ip_length;
    entry->bytes = after;
    if ((before ^ after) >> REVIEW_BYTES_SHIFT)
        ask_for_review(processor, entry);
    return verdict;
}

// The size that must fit the route's MTU: the packet's, or that of its segments. 0 if the slow path must judge it.
INLINE u32 size_on_the_wire(struct packet *packet, u32 link_header, const struct headers *headers) {
    u32 length = BE16(headers->length), frame_length = link_header + length, header_length;
    int is_padded = link_header == ETHERNET && frame_length < packet->len && packet->len <= MIN_FRAME;
    if ((frame_length != packet->len && !is_padded) || headers->ttl <= 1 || header_sum(headers) != 0xffff)
        return 0;
    if (headers->protocol == PROTOCOL_UDP) {
        header_length = IP_HEADER + UDP_HEADER;
        if (BE16(headers->udp_length) != length - IP_HEADER)
            return 0;
    } else {
        if (!has_bytes(packet, headers, IP_HEADER + TCP_HEADER) || (headers->tcp_flags & (ACK | URG)) != ACK)
            return 0;
        header_length = IP_HEADER + (headers->data_offset >> 4) * 4;
        if (header_length < IP_HEADER + TCP_HEADER)
            return 0;
    }
    if (length < header_length)
        return 0;
    u32 segment = packet->gso_size;
    return segment ? header_length + segment : length;
}

INLINE int starts_or_ends_a_connection(struct packet *packet, const struct headers *headers) {
    return headers->protocol == PROTOCOL_TCP && has_bytes(packet, headers, IP_HEADER + TCP_HEADER) &&
           headers->tcp_flags & (SYN | FIN | RST);
}

INLINE struct crossing key_of(struct packet *packet, const struct headers *headers) {
    u32 device = packet->ifindex | (headers->protocol == PROTOCOL_UDP ? UDP_BIT : 0);
    return (struct crossing){headers->source, headers->destination, headers->ports, device};
}

INLINE int may_use(const struct entry *entry, struct packet *packet, const struct headers *headers,
                   const struct processor *processor, u32 generation) {
    // On a real-time kernel, another packet may have overwritten the key that was looked up.
    struct crossing key = key_of(packet, headers);
    return key.source == entry->key.source && key.destination == entry->key.destination &&
           key.ports == entry->key.ports && key.device == entry->key.device && entry->generation == generation &&
           processor->now < entry->lease_end && processor->wire_size <= entry->max_size &&
           (headers->tos & DSCP_BITS) == entry->outcome.dscp;
}

INLINE int ingress(struct packet *packet, u32 link_header) {
    struct headers *headers = packet->pkt_type == PACKET_HOST ? parse(packet, link_header) : 0;
    struct processor *processor = headers ? only_value(&processors) : 0;
    if (!processor)
        return TCX_NEXT;
    processor->now = ktime_get_coarse_ns();
    processor->key = key_of(packet, headers);
    processor->hash = hash_of(&processor->key);
    struct entry *entry = find_entry(processor);
    BARRIER();
    if (starts_or_ends_a_connection(packet, headers)) {
        if (entry)
            close_entry(processor, entry);
        return TCX_NEXT;
    }
    if (entry ? entry->is_closed : !has_become_busy(processor))
        return TCX_NEXT;
    BARRIER();
    processor->wire_size = size_on_the_wire(packet, link_header, headers);
    const u32 *current = only_value(&generation);
    if (!processor->wire_size || !current || *current == DISABLED)
        return TCX_NEXT;
    if (entry && may_use(entry, packet, headers, processor, *current))
        return forward(packet, link_header, headers, processor, entry);

    processor->sample.key = processor->key;
    // It is read before the rules see the packet, so a change in between leaves the lease void.
    processor->generation = *current;
    processor->size = processor->wire_size;
    processor->id = headers->id;
    processor->length = headers->length;
    processor->ttl = headers->ttl;
    processor->tos = headers->tos;
    return TCX_NEXT;
}

// The slow path passes a sample whole only if it fits the MTU. So no smaller packet can exceed that.
INLINE void renew(struct entry *entry, const struct processor *processor) {
    u64 now = ktime_get_coarse_ns();
    if (entry->generation != processor->generation || now >= entry->lease_end) {
        entry->max_size = processor->size;
        BARRIER();
        entry->generation = processor->generation;
        entry->lease_end = now + LEASE_NS;
    } else if (processor->size > entry->max_size) {
        entry->max_size = processor->size;
    }
}

// Nothing but fields of its header tell that a packet is the sample. A mistake does no harm: the agent holds a nomination
// against conntrack, and only its own outcome renews an entry.
INLINE int egress(struct packet *packet, u32 link_header) {
    struct processor *processor = packet->ingress_ifindex ? only_value(&processors) : 0;
    if (!processor || (processor->sample.key.device & ~UDP_BIT) != packet->ingress_ifindex)
        return TCX_NEXT;
    struct report *sample = &processor->sample;
    struct headers *headers = parse(packet, link_header);
    if (!headers || headers->id != processor->id || headers->length != processor->length ||
        headers->ttl + 1 != processor->ttl || headers->tos != processor->tos ||
        (headers->protocol == PROTOCOL_UDP) != is_udp(&sample->key)) {
        sample->key.device = 0;
        return TCX_NEXT;
    }

    sample->outcome = (struct outcome){
        .out = {headers->source, headers->destination, headers->ports, packet->ifindex},
        .mark = packet->mark,
        .priority = packet->priority,
        .is_ethernet = link_header == ETHERNET,
        .dscp = headers->tos & DSCP_BITS,
    };
    const u32 *header = (void *)(long)packet->data;
    if (link_header == ETHERNET && has_bytes(packet, header, ETHERNET))
        __builtin_memcpy(sample->outcome.link_addresses, header, sizeof(sample->outcome.link_addresses));

    struct entry *entry = map_lookup_elem(&entries, &sample->key);
    if (!entry) {
        sample->kind = NOMINATION;
        sample->group = group_of(hash_of(&sample->key));
        ringbuf_output(&reports, sample, sizeof(*sample), 0);
    } else if (equal(&entry->outcome, &sample->outcome, sizeof(struct outcome))) {
        renew(entry, processor);
    } else {
        close_entry(processor, entry);
    }
    sample->key.device = 0;
    return TCX_NEXT;
}

SECTION("classifier") int twinat_in_ip(struct packet *packet) { return ingress(packet, RAW_IP); }
SECTION("classifier") int twinat_in_eth(struct packet *packet) { return ingress(packet, ETHERNET); }
SECTION("classifier") int twinat_out_ip(struct packet *packet) { return egress(packet, RAW_IP); }
SECTION("classifier") int twinat_out_eth(struct packet *packet) { return egress(packet, ETHERNET); }

// The program calls no helper that is reserved for GPL code.
char SECTION("license") LICENSE[] = "Apache-2.0 OR MIT";
