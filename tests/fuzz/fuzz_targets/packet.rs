//! A refused packet is untouched. A rewritten one keeps the sum that each of its checksums protects.
#![no_main]

use nat_core::{Direction, Side, Translator};
use twinat_fuzz::TRANSLATOR;

libfuzzer_sys::fuzz_target!(|before: &[u8]| {
    for direction in [Direction::ToReal, Direction::ToAlias(Side::Seed), Direction::ToAlias(Side::Shoot)] {
        let rewrite = |how: fn(&Translator, Direction, &mut [u8]) -> _| {
            let mut after = before.to_vec();
            let result: Result<usize, _> = how(&TRANSLATOR, direction, &mut after);
            assert_eq!(after != before, result.is_ok_and(|count| count > 0));
            result.map(|_| after)
        };
        let captured = rewrite(Translator::rewrite_captured);
        if let Ok(after) = rewrite(Translator::rewrite_packet) {
            assert_eq!(sums(&after, before), sums(before, before));
            assert_eq!(captured, Ok(after));
        }
    }
});

/// The sums over the header, over what the transport's checksum covers, and over the padding.
fn sums(packet: &[u8], original: &[u8]) -> [u64; 3] {
    let number = |at: usize| usize::from(u16::from_be_bytes([packet[at], packet[at + 1]]));
    let (packet, padding) = packet.split_at(number(2));
    let (header, payload) = packet.split_at(usize::from(packet[0] & 15) * 4);
    let covers_addresses = number(6) & 0x1fff == 0
        && match header[9] {
            6 | 33 => true,
            17 | 136 => payload[6..8] != [0, 0],
            89 => payload.len() >= 14 && payload[0] == 3,
            112 => {
                payload.len() >= 8 && payload[0] >> 4 == 3 && sum(&original[header.len()..packet.len()]) % 0xffff != 0
            }
            139 => payload.len() >= 6,
            _ => false,
        };
    let pseudo_header = if covers_addresses { &header[12..20] } else { &[] };
    [sum(header), sum(pseudo_header) + sum(payload), sum(padding)].map(|sum| sum % 0xffff)
}

fn sum(bytes: &[u8]) -> u64 {
    bytes.iter().enumerate().map(|(index, &byte)| u64::from(byte) << (index % 2 * 8)).sum()
}
