//! Any datagram from netlink is read without a panic, by every reader.
#![no_main]

use twinat_netlink::message::{Message, messages};
use twinat_netlink::{conntrack, nft, route};

libfuzzer_sys::fuzz_target!(|datagram: &[u8]| {
    // The input as one bare payload too, so that the readers are reached before a valid header is found.
    let bare = Message { kind: 0, flags: 0, sequence: 0, port: 0, payload: datagram };
    for message in messages(datagram).chain([bare]) {
        route::parse_link(message);
        route::parse_address(message);
        route::parse_route(message);
        conntrack::parse(message);
        for element in nft::parse_elements(message).into_iter().flatten() {
            assert!(element.key.first <= element.key.last);
            element.key.as_prefix();
            element.key.ipv4_prefixes();
        }
        let attrs = message.netfilter().1;
        assert!(attrs.includes(attrs, &[]));
    }
});
