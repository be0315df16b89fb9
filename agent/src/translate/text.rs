//! Replaces aliases with real addresses in any text.
//!
//! The filter looks for runs of numbers joined by single dots. Four numbers are an address. Five are an address and a
//! port, as tcpdump prints them. More are something else, such as an OID. A letter may come right before a run, because
//! colour codes and JSON's escapes end in a letter.
//!
//! The scan is written out because a regex cannot look behind a match or say that it needs more of the stream.

use std::io::{Read, Write};
use std::net::Ipv4Addr;

use nat_core::{AddressPlan, Alias};

use super::stream::{ReadBuffer, StreamError, write_and_flush};

/// This many bytes from the start of a run are enough to tell whether it is an address.
const LOOK_AHEAD: usize = "255.255.255.255.65535.0".len();
/// Enough to see whether a number continues an earlier run.
const LOOK_BEHIND: usize = "0.".len();

/// What the filter saw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filtered {
    pub replaced: u64,
    /// The input starts as UTF-16 does. No address is found in such text.
    pub looks_like_utf16: bool,
}

/// Copies `input` to `output`. Only digits and dots at the very end of what has arrived are ever held back.
///
/// ```
/// # use nat_core::{Class, Plan, Request, Translator};
/// # let mut request = Request::default();
/// # request.ranges.push((Class::SeedPods, "10.100.0.0/16".parse()?));
/// # request.ranges.push((Class::ShootPods, "10.100.0.0/16".parse()?));
/// # let translator = Translator::new(&Plan::new(&request).unwrap());
/// let mut output = Vec::new();
/// twinat::translate::text::filter(translator.address_plan(), &b"dial 244.0.1.2:443"[..], &mut output)?;
/// assert_eq!(output, b"dial 10.100.1.2:443");
/// # anyhow::Ok(())
/// ```
pub fn filter(plan: &AddressPlan, input: impl Read, mut output: impl Write) -> Result<Filtered, StreamError> {
    let mut buffer = ReadBuffer::new(input);
    let mut pending = Vec::new();
    let mut filtered = Filtered::default();
    // The buffer's first `done` bytes are already written, and kept only to look behind.
    let mut done = 0;
    let mut is_first = true;
    loop {
        let more = buffer.fill()?;
        let text = &*buffer.bytes();
        if is_first {
            is_first = false;
            filtered.looks_like_utf16 = matches!(text, [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..]);
        }
        // Digits and dots at the very end may be the start of an address whose rest has not arrived. Only runs that
        // start before `settled` are judged in this round.
        let unfinished = text.iter().rev().take(LOOK_AHEAD).take_while(|&&byte| byte == b'.' || byte.is_ascii_digit());
        let settled = if more { text.len() - unfinished.count() } else { text.len() };

        let mut next = done;
        while let Some(dot) = memchr::memchr(b'.', &text[next..]).map(|found| next + found) {
            next = dot + 1;
            let Some(start) = run_start(text, dot).filter(|start| (done..settled).contains(start)) else { continue };
            let Some((address, length)) = address_at(&text[start..]) else { continue };
            next = start + length;
            if let Some(real) = plan.to_real(Alias(address)) {
                pending.extend_from_slice(&text[done..start]);
                push_address(&mut pending, real.0);
                filtered.replaced += 1;
                done = next;
            }
        }
        if done < settled {
            pending.extend_from_slice(&text[done..settled]);
            done = settled;
        }

        write_and_flush(&mut output, &pending)?;
        if !more {
            return Ok(filtered);
        }
        pending.clear();
        buffer.discard(done.saturating_sub(LOOK_BEHIND));
        done = done.min(LOOK_BEHIND);
    }
}

/// Where the run starts, if `dot` follows its first number and that has one to three digits.
fn run_start(text: &[u8], dot: usize) -> Option<usize> {
    let digits = text[..dot].iter().rev().take(4).take_while(|byte| byte.is_ascii_digit()).count();
    let start = dot - digits;
    let continues_a_run = matches!(text[..start], [.., b'0'..=b'9', b'.']);
    ((1..=3).contains(&digits) && !continues_a_run).then_some(start)
}

/// The address and its length, if the run that starts `text` is an address, with or without a port.
fn address_at(text: &[u8]) -> Option<(Ipv4Addr, usize)> {
    let mut octets = [0; 4];
    let mut rest = text;
    for (index, octet) in octets.iter_mut().enumerate() {
        let digits = if index == 0 { rest } else { rest.strip_prefix(b".")? };
        (*octet, rest) = number::<u8, 3>(digits)?;
    }
    let continues = |rest: &[u8]| matches!(rest, [b'.', b'0'..=b'9', ..]);
    // A fifth number must be a port, and there must be no sixth.
    if continues(rest) && continues(number::<u16, 5>(&rest[1..])?.1) {
        return None;
    }
    Some((octets.into(), text.len() - rest.len()))
}

/// A whole number of at most `DIGITS` digits with no leading zero, and what follows it.
fn number<T: TryFrom<u32>, const DIGITS: usize>(text: &[u8]) -> Option<(T, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().take(DIGITS + 1).take_while(|byte| byte.is_ascii_digit()).count());
    if matches!(digits, [] | [b'0', _, ..]) {
        return None;
    }
    let value = digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
    Some((value.try_into().ok()?, rest))
}

/// Appends the address in dotted form. This runs once for each alias, so it avoids the cost of `write!`.
fn push_address(text: &mut Vec<u8>, address: Ipv4Addr) {
    for octet in address.octets() {
        let digits = [b'0' + octet / 100, b'0' + octet / 10 % 10, b'0' + octet % 10, b'.'];
        let leading_zeros = match octet {
            0..=9 => 2,
            10..=99 => 1,
            _ => 0,
        };
        text.extend_from_slice(&digits[leading_zeros..]);
    }
    // The last octet has no dot after it.
    text.pop();
}
