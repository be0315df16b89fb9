//! Capture formats and link types. The expected file is the same one, built with real addresses.

use etherparse::PacketBuilder;
use serde_json::json;
use twinat::translate::capture::{Capture, Damage};

use crate::{Live, Trickle, translate, translator};

pub type Ends = [[u8; 4]; 2];
pub const ALIAS: Ends = [[241, 100, 0, 9], [244, 0, 1, 2]];
pub const REAL: Ends = [[10, 100, 0, 9], [10, 100, 1, 2]];
pub const PIPES: [&str; 4] = ["--pcap", "-", "--write", "-"];
pub const RAW: u32 = 101;

pub fn tcp([source, destination]: Ends) -> Vec<u8> {
    let mut packet = Vec::new();
    PacketBuilder::ipv4(source, destination, 64).tcp(40312, 443, 1, 512).write(&mut packet, b"244.0.1.2").unwrap();
    packet
}

fn ethernet(rest: &[u8], packet: &[u8]) -> Vec<u8> {
    [&[2; 12], rest, packet].concat()
}

/// The byte order of a file.
#[derive(Clone, Copy)]
pub struct Writer(fn(u32) -> [u8; 4]);
pub const LITTLE: Writer = Writer(u32::to_le_bytes);
const BIG: Writer = Writer(u32::to_be_bytes);

impl Writer {
    fn words(self, words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|&word| self.0(word)).collect()
    }

    /// Two 16-bit fields as one word.
    fn halves(self, first: u32, second: u32) -> u32 {
        if self.0(1)[0] == 1 { second << 16 | first } else { first << 16 | second }
    }

    pub fn pcap(self, link: u32, frames: &[Vec<u8>]) -> Vec<u8> {
        self.pcap_with(0xa1b2_c3d4, link, 65535, frames)
    }

    fn pcap_with(self, magic: u32, link: u32, snap: usize, frames: &[Vec<u8>]) -> Vec<u8> {
        let mut file = self.words(&[magic, self.halves(2, 4), 0, 0, snap as u32, link]);
        for frame in frames {
            let kept = &frame[..frame.len().min(snap)];
            file.extend(self.words(&[1_700_000_000, 999, kept.len() as u32, frame.len() as u32]));
            file.extend(if magic == 0xa1b2_cd34 { &[0; 8][..] } else { &[] });
            file.extend(kept);
        }
        file
    }

    fn block(self, kind: u32, fields: &[u32], data: &[u8], options: &[u8]) -> Vec<u8> {
        let body = [&self.words(fields), data, &[0; 3][..data.len().wrapping_neg() % 4], options].concat();
        let length = body.len() as u32 + 12;
        [self.words(&[kind, length]), body, self.words(&[length])].concat()
    }

    fn section(self, links: &[u32], snap: u32) -> Vec<u8> {
        let header = self.block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.halves(1, 0), !0, !0], &[], &[]);
        header
            .into_iter()
            .chain(links.iter().flat_map(|&link| self.block(1, &[self.halves(link, 0), snap], &[], &[])))
            .collect()
    }

    /// An enhanced packet block with a comment.
    fn packet(self, interface: u32, frame: &[u8]) -> Vec<u8> {
        let comment = [self.words(&[self.halves(1, 4)]), b"note".into(), vec![0; 4]].concat();
        self.block(6, &[interface, 7, 7, frame.len() as u32, frame.len() as u32], frame, &comment)
    }
}

#[track_caller]
fn assert_rewrites(build: impl Fn(Ends) -> Vec<u8>, summary: &str) {
    let ran = translate(&PIPES, &build(ALIAS));
    ran.assert(0, summary);
    assert_eq!(ran.stdout, build(REAL));
}

#[test]
fn every_link_type_is_rewritten_in_both_formats() {
    let ipv6 = |next: u8, options: &[u8]| [&[0x60, 0, 0, 0, 0, 57, next, 64][..], &[0xfd; 32], options].concat();
    for (link, header) in [
        (1, ethernet(&[8, 0], &[])),
        (1, ethernet(&[0x81, 0, 0, 5, 8, 0], &[])),
        (1, ethernet(&[0x88, 0xa8, 0, 5, 0x81, 0, 0, 6, 8, 0], &[])),
        (1, ethernet(&[0x86, 0xdd], &ipv6(60, &[4, 0, 4, 1, 4, 1, 1, 0]))),
        (RAW, vec![]),
        (RAW, ipv6(4, &[])),
        (12, vec![]),
        (228, vec![]),
        (113, [&[0; 14][..], &[8, 0]].concat()),
        (113, [&[0; 14][..], &[0x81, 0, 0, 5, 8, 0]].concat()),
        (276, [&[8, 0][..], &[0; 18]].concat()),
        (0, vec![2, 0, 0, 0]),
        (108, vec![0, 0, 0, 2]),
    ] {
        let frame = |ends| [header.clone(), tcp(ends)].concat();
        assert_rewrites(|ends| LITTLE.pcap(link, &[frame(ends)]), "1 packet: 1 rewritten, 0 skipped\n");
        assert_rewrites(|ends| [BIG.section(&[link], 0), BIG.packet(0, &frame(ends))].concat(), "1 rewritten");
    }
}

#[test]
fn arp_is_rewritten() {
    let arp = |[sender, target]: Ends| [&[0, 1, 8, 0, 6, 4, 0, 1][..], &[2; 6], &sender, &[0; 6], &target].concat();
    assert_rewrites(|ends| LITTLE.pcap(1, &[ethernet(&[8, 6], &arp(ends))]), "1 rewritten");
}

#[test]
fn pcap_is_read_in_both_byte_orders_and_all_dialects() {
    for writer in [LITTLE, BIG] {
        for magic in [0xa1b2_c3d4, 0xa1b2_3c4d, 0xa1b2_cd34] {
            assert_rewrites(|ends| writer.pcap_with(magic, RAW, 65535, &[tcp(ends), tcp(ends)]), "2 rewritten");
        }
    }
    assert_rewrites(|_| LITTLE.pcap(RAW, &[]), "0 packets");
}

/// Two sections, several interfaces, every kind of packet block, and blocks that are none of our business.
fn rich_pcapng(ends: Ends) -> Vec<u8> {
    let packet = tcp(ends);
    let length = packet.len() as u32;
    [
        LITTLE.section(&[1, RAW, 105], 0),
        LITTLE.packet(1, &packet),
        LITTLE.block(0x0bad, &[32473], &tcp(ALIAS), &[]),
        LITTLE.packet(0, &ethernet(&[8, 0], &packet)),
        LITTLE.packet(2, &tcp(ALIAS)),
        BIG.section(&[RAW], 41),
        BIG.block(3, &[length], &packet[..41], &[]),
        BIG.block(2, &[BIG.halves(0, 3), 7, 7, 41, length], &packet[..41], &[]),
        BIG.block(5, &[0, 7, 7], &[], &[]),
    ]
    .concat()
}

#[test]
fn pcapng_keeps_its_sections_interfaces_options_and_other_blocks() {
    assert_rewrites(rich_pcapng, "5 packets: 4 rewritten, 1 skipped and copied unchanged (1 of an unknown link type)");
    let output = translate(&PIPES, &rich_pcapng(ALIAS)).stdout;
    let (mut reader, mut blocks) = (pcap_file::pcapng::PcapNgReader::new(&output[..]).unwrap(), 0);
    while let Some(block) = reader.next_block() {
        block.unwrap();
        blocks += 1;
    }
    assert_eq!(blocks, 12);
}

#[test]
fn packets_cut_by_the_snap_length_are_rewritten_as_far_as_they_go() {
    for snap in [20, 24, 36, 38, 45] {
        assert_rewrites(|ends| LITTLE.pcap_with(0xa1b2_c3d4, RAW, snap, &[tcp(ends)]), "1 rewritten");
    }
    assert_rewrites(|_| LITTLE.pcap_with(0xa1b2_c3d4, RAW, 19, &[tcp(ALIAS)]), "1 malformed: cut short");
}

#[test]
fn the_summary_counts_what_was_skipped_and_why() {
    let file = |ends| {
        let bad_header = [&[0x44], &tcp(ALIAS)[1..]].concat();
        LITTLE.pcap(RAW, &[tcp(ends), tcp(REAL), tcp(REAL), vec![0x60; 40], bad_header, vec![]])
    };
    assert_rewrites(file, "6 packets: 1 rewritten, 5 skipped and copied unchanged (2 with no alias, 1 not IPv4, ");
    let malformed = json!({"cut short": 1, "impossible IPv4 header length": 1});
    let skipped = json!({"no_alias": 2, "not_ipv4": 1, "unknown_link_type": 0, "malformed": malformed});
    let expected = json!({"packets": 6, "rewritten": 1, "skipped": skipped, "bytes": file(REAL).len(), "damage": null});
    assert_eq!(translate(&["--pcap=-", "--write=/dev/null", "-ojson"], &file(ALIAS)).json(), expected);

    let piped = translate(&["--pcap=-", "--write=-", "-ojson"], &file(ALIAS));
    assert_eq!((piped.stdout, serde_json::from_str(&piped.stderr).ok()), (file(REAL), Some(expected)));
}

#[test]
fn a_truncated_file_keeps_the_packets_before_the_cut_and_says_so() {
    let input = LITTLE.pcap(RAW, &vec![tcp(ALIAS); 3]);
    let ran = translate(&PIPES, &input[..input.len() - 1]);
    ran.assert(1, "the file is truncated; the packets before byte 154 were kept, 2 in all");
    assert_eq!(ran.stdout, LITTLE.pcap(RAW, &vec![tcp(REAL); 2]));
}

#[test]
fn a_file_may_be_cut_anywhere_and_arrive_in_any_pieces() {
    let translator = translator();
    let pcap: fn(Ends) -> Vec<u8> = |ends| BIG.pcap(RAW, &vec![tcp(ends); 3]);
    for (build, header, records) in [(pcap, 24, 3), (rich_pcapng, 28, 12)] {
        let (input, expected) = (build(ALIAS), build(REAL));
        let mut ends = Vec::new();
        for length in 0..=input.len() {
            let Ok(capture) = Capture::open(Trickle(&input[..length], 1 + length % 7)) else {
                assert!(length < header);
                continue;
            };
            let mut output = Vec::new();
            match capture.rewrite(translator.address_plan(), &mut output, |_| {}).unwrap().damage {
                None => ends.push(length),
                damage => assert_eq!(damage, Some(Damage::Truncated)),
            }
            assert_eq!(output, expected[..ends[ends.len() - 1]], "cut at {length}");
        }
        assert_eq!(ends.len(), 1 + records);
    }
}

#[test]
fn damage_ends_the_output_after_the_last_good_packet() {
    let good = |ends| [LITTLE.section(&[RAW], 0), LITTLE.packet(0, &tcp(ends))].concat();
    for (tail, words) in [
        (LITTLE.words(&[6, 0xffff_fff0, 0]), "limit is 16 MiB"),
        (LITTLE.words(&[6, 0, 0]), "lengths"),
        (LITTLE.words(&[9, 12, 16]), "lengths"),
        (LITTLE.block(6, &[0, 7, 7, 500, 500], &tcp(ALIAS), &[]), "lengths"),
        (LITTLE.packet(1, &tcp(ALIAS)), "interface 1"),
        (LITTLE.block(0x0a0d_0d0a, &[0, 1, 0, 0], &[], &[]), "byte order"),
    ] {
        let ran = translate(&PIPES, &[good(ALIAS), tail].concat());
        ran.assert(1, words);
        assert_eq!(ran.stdout, good(REAL));
    }
    translate(&PIPES, &[LITTLE.pcap(RAW, &[]), vec![0xff; 16]].concat()).assert(1, "limit is 16 MiB");
    translate(&PIPES, &LITTLE.section(&vec![RAW; 65_537], 0)).assert(1, "more than 65536 interfaces");
}

#[test]
fn a_record_larger_than_the_buffer_passes() {
    let frame = |ends| [tcp(ends), vec![7; 1 << 20]].concat();
    assert_rewrites(|ends| LITTLE.pcap_with(0xa1b2_c3d4, RAW, 1 << 21, &[frame(ends), tcp(ends)]), "2 rewritten");
}

#[test]
fn it_keeps_up_with_a_live_pipe_in_constant_memory() {
    let mut live = Live::start(&PIPES);
    let header = LITTLE.pcap(RAW, &[]);
    live.exchange(&header, &header);
    let records = |ends, padding, count| {
        LITTLE.pcap(RAW, &vec![[tcp(ends), vec![0; padding]].concat(); count]).split_off(header.len())
    };
    live.exchange(&records(ALIAS, 0, 1), &records(REAL, 0, 1));

    let (input, expected) = (records(ALIAS, 1000, 1000), records(REAL, 1000, 1000));
    live.exchange(&input, &expected);
    let after_one_megabyte = live.peak_memory_kib();
    (0..32).for_each(|_| live.exchange(&input, &expected));
    assert!(live.peak_memory_kib() < after_one_megabyte + 8192);
}
