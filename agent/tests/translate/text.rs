//! The text filter.

use std::io::Write;
use std::process::Stdio;

use nat_core::Alias;
use twinat::translate::text::filter;

use crate::{Live, Trickle, command, translate, translator};

#[test]
fn aliases_are_replaced_in_logs_json_and_tcpdump_output() {
    for (input, expected) in [
        ("244.0.1.2", "10.100.1.2"),
        ("dial tcp 244.0.1.2:443: i/o timeout\r\n", "dial tcp 10.100.1.2:443: i/o timeout\r\n"),
        ("IP 241.100.0.9.40312 > 244.0.1.2.443: Flags", "IP 10.100.0.9.40312 > 10.100.1.2.443: Flags"),
        ("241.100.0.9.ssh > 242.0.0.255.https", "10.100.0.9.ssh > 192.168.123.255.https"),
        (
            r#"{"to":["244.0.0.0","\n244.0.0.1-\u003e242.0.0.1"]}"#,
            r#"{"to":["10.100.0.0","\n10.100.0.1-\u003e192.168.123.1"]}"#,
        ),
        ("\u{feff}244.0.1.2,244.0.1.3...244.0.1.4.", "\u{feff}10.100.1.2,10.100.1.3...10.100.1.4."),
        ("\x1b[31m244.0.1.2\x1b[0m [::ffff:244.0.1.2]:80", "\x1b[31m10.100.1.2\x1b[0m [::ffff:10.100.1.2]:80"),
        ("", ""),
    ] {
        let ran = translate(&["--text"], input.as_bytes());
        assert_eq!((ran.code, &*String::from_utf8_lossy(&ran.stdout), &*ran.stderr), (0, expected, ""));
    }
}

#[test]
fn every_other_byte_stays() {
    let near_misses = "10.100.1.2 244.1.0.0 240.0.0.1 1244.0.1.2 244.0.1.256 244.0.1.2000 244.0.01.2 244.0.1 \
                       1.244.0.1.2 244.0.1.2.3.4 244.0.1.2.65536 244..0.1.2";
    let around = |address: &str| {
        [near_misses.as_bytes(), &Vec::from_iter(0..=255), address.as_bytes(), b"\xc3\x28\0\r\r\n"].concat()
    };
    assert_eq!(translate(&["--text"], &around("244.0.1.2")).stdout, around("10.100.1.2"));
}

#[test]
fn utf16_passes_unchanged_with_a_warning() {
    let input: Vec<_> = "\u{feff}244.0.1.2".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let ran = translate(&["--text"], &input);
    ran.assert(0, "UTF-16");
    assert_eq!(ran.stdout, input);
}

#[test]
fn it_keeps_up_with_a_live_pipe() {
    let mut live = Live::start(&["--text"]);
    live.exchange(b"to 244.0.1.2\n", b"to 10.100.1.2\n");
    live.exchange(b"no newline 244.0.1.2 and 244.0.", b"no newline 10.100.1.2 and ");
    live.exchange(b"1.2", b"");
    live.exchange(b"5\n", b"10.100.1.25\n");
}

#[test]
fn an_endless_line_of_digits_is_not_gathered() {
    let mut live = Live::start(&["--text"]);
    live.exchange(&[b'7'; 100_000], &[b'7'; 99_900]);
}

#[test]
fn a_reader_that_leaves_early_ends_it_quietly() {
    let mut child =
        command(&["--text"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(b"244.0.1.2\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

/// Splits the whole text into runs of dotted numbers, and leaves the parsing to std.
fn model(text: &str) -> String {
    let (translator, mut output, mut rest) = (translator(), String::new(), text);
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        output += &rest[..start];
        rest = &rest[start..];
        let digit = |at: usize| rest.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
        let end = (0..).find(|&at| !(digit(at) || rest[at..].starts_with('.') && digit(at + 1))).unwrap();
        let numbers: Vec<_> = rest[..end].split('.').collect();
        let (address, port) = numbers.split_at(numbers.len().min(4));
        let is_port = |text: &&str| text.parse::<u16>().is_ok_and(|port| port.to_string() == *text);
        let address = address.join(".");
        let alias = address.parse().ok().filter(|_| port.len() < 2 && port.iter().all(is_port));
        let real = alias.and_then(|alias| translator.to_real(Alias(alias)));
        output += &real.map_or(address.clone(), |real| real.to_string());
        output += &rest[address.len()..end];
        rest = &rest[end..];
    }
    output + rest
}

#[test]
fn any_split_of_any_text_gives_what_the_model_gives() {
    let pieces =
        ["244.0.255.255", "241.100.200.100", "242.0.0.1", "244.0", ".", ".", ".65535", "0", "7", " ", " ", "x"];
    let (translator, mut replaced) = (translator(), 0);
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let text: String = (0..60).map(|_| rng.choice(pieces).unwrap()).collect();
        for piece in [1, rng.usize(2..40), usize::MAX] {
            let mut output = Vec::new();
            replaced +=
                filter(translator.address_plan(), Trickle(text.as_bytes(), piece), &mut output).unwrap().replaced;
            assert_eq!(String::from_utf8(output).unwrap(), model(&text), "in pieces of {piece}: {text}");
        }
    }
    assert!(replaced > 500, "{replaced}");
}
