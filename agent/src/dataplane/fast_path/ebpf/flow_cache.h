// What the program and the agent share. layout.rs has the same types.

#pragma once

#include "linux.h"

// A packet's addresses and ports, in network byte order, and the device that it crosses.
struct crossing {
    u32 source, destination, ports;
    u32 device;
};

// An interface index is positive, which leaves its top bit for the protocol in a key.
#define UDP_BIT 0x80000000u

// In this generation no entry is used. It is the last.
#define DISABLED 0xffffffffu

// What the slow path made of a packet.
struct outcome {
    struct crossing out;
    u32 mark, priority;
    // The destination's link address, then the source's.
    u32 link_addresses[3];
    u16 is_ethernet;
    // Routing rules can depend on this, so the outcome holds for no packet with another.
    u16 dscp;
};

// One direction of a connection. The agent writes the first part once, and only the program changes the second.
struct entry {
    struct crossing key;
    struct outcome outcome;
    // Places in `site_bytes`, or 0.
    u16 received_counter, sent_counter;
    // Only the agent reads these.
    u32 flow_id, tracked_source;

    u32 is_closed;
    // The entry may be used until this time, in this generation, for packets or segments up to this size.
    u64 lease_end;
    u32 generation, max_size;
    u64 bytes;
};

enum report_kind {
    // A direction is busy, and has no entry.
    NOMINATION = 1,
    // An entry needs the agent's attention: it is closed, or has carried many bytes.
    REVIEW = 2,
};

struct report {
    struct crossing key;
    struct outcome outcome;
    u16 kind;
    // The key's bit in the filter.
    u16 group;
};
