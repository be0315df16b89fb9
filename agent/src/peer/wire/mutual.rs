//! The probes and replies between sites that may each call the other.

use nat_core::{SiteLimits, SiteName};

use super::{MAGIC_AND_VERSION, Pair, Reader, push_list, push_ranges};

// A reply at all three limits fits in `MAX_BYTES`.
const MAX_NETWORKS: usize = 100;
const MAX_REASON: usize = 240;
const MAX_NAME: usize = 63;
const _: () = assert!(SiteLimits::NETWORKS_PER_SITE <= MAX_NETWORKS, "a reply lists all networks of a site");

const PROBE: u8 = 3;
const REPLY: u8 = 4;

// The flag of a probe, and that of a reply.
const FULL_SIZED: u8 = 1;
const UNREADY: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub nonce: u64,
    /// It is as large as the path should allow, and asks for a reply of the same size.
    pub is_full_sized: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub nonce: u64,
    pub site: SiteName,
    /// The reason, if it is unready.
    pub unready: Option<String>,
    /// Its IPv4 networks, in the order of their addresses in the tunnel. One with no alias is its own alias here.
    pub networks: Vec<Pair>,
}

impl Probe {
    /// It is padded to `size` bytes, if it has fewer.
    pub fn encode(&self, size: usize) -> Vec<u8> {
        padded(header(PROBE, if self.is_full_sized { FULL_SIZED } else { 0 }, self.nonce), size)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (_, flags, nonce) = read_header(bytes, PROBE)?;
        Some(Probe { nonce, is_full_sized: flags & FULL_SIZED != 0 })
    }
}

impl Reply {
    /// It is padded to `size` bytes, if it has fewer. The reason and the networks are cut to their limits.
    pub fn encode(&self, size: usize) -> Vec<u8> {
        let mut out = header(REPLY, if self.unready.is_some() { UNREADY } else { 0 }, self.nonce);
        push_text(&mut out, self.site.as_str(), MAX_NAME);
        if let Some(reason) = &self.unready {
            push_text(&mut out, reason, MAX_REASON);
        }
        push_list(&mut out, &self.networks, MAX_NETWORKS, |out, pair| push_ranges(out, &[pair.alias, pair.real]));
        padded(out, size)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut reader, flags, nonce) = read_header(bytes, REPLY)?;
        let site = read_text(&mut reader, MAX_NAME)?.parse().ok()?;
        let unready = reader.optional(flags & UNREADY != 0, |reader| read_text(reader, MAX_REASON))?;
        let networks = reader.list(MAX_NETWORKS, |reader| reader.ranges().map(|[alias, real]| Pair { alias, real }))?;
        let is_sorted = networks.is_sorted_by(|a, b| a.alias.broadcast() < b.alias.network());
        is_sorted.then_some(Reply { nonce, site, unready, networks })
    }
}

fn header(kind: u8, flags: u8, nonce: u64) -> Vec<u8> {
    [&MAGIC_AND_VERSION[..], &[kind, flags], &nonce.to_be_bytes()].concat()
}

/// Returns the flags and the nonce.
fn read_header(bytes: &[u8], kind: u8) -> Option<(Reader<'_>, u8, u64)> {
    let mut reader = Reader(bytes.strip_prefix(&MAGIC_AND_VERSION)?.strip_prefix(&[kind])?);
    let ([flags], nonce) = (reader.take()?, reader.u64()?);
    Some((reader, flags, nonce))
}

fn push_text(out: &mut Vec<u8>, text: &str, limit: usize) {
    push_list(out, text.as_bytes(), text.floor_char_boundary(limit), |out, &byte| out.push(byte));
}

fn read_text(reader: &mut Reader<'_>, limit: usize) -> Option<String> {
    String::from_utf8(reader.list(limit, |reader| reader.take().map(|[byte]| byte))?).ok()
}

fn padded(mut message: Vec<u8>, size: usize) -> Vec<u8> {
    message.resize(size.max(message.len()), 0);
    message
}
