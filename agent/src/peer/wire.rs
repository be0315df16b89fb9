//! The bytes of probes and replies. docs/ha.md describes the format.
//!
//! Agents of different releases talk to each other, so version 1 never changes. Unknown flags and bytes after the
//! end are ignored, which leaves room to add to it.

pub mod mutual;

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use nat_core::{MAX_RANGES, PlanId};

/// Unless it is padded, no message is larger, so none is fragmented: this is IPv6's least MTU, less the IPv6 and UDP headers.
pub const MAX_BYTES: usize = 1232;
pub(super) const MAX_CONFLICTS: usize = 8;
pub(super) const MAX_ADDRESSES: usize = 8;
const MAX_REASON: usize = 255;
/// The mappings in every page but the last.
pub(super) const PAGE: usize = 100;

const MAGIC_AND_VERSION: [u8; 5] = *b"TWNT\x01";
const PROBE: u8 = 1;
const REPLY: u8 = 2;

// The flags of both kinds of message, of a probe, and of a reply.
const TRANSLATES: u8 = 1;

const ACTIVE: u8 = 2;
const WANTS_PAGE: u8 = 4;
const HAS_AGREEMENT: u8 = 8;
const MISMATCH: u8 = 16;
const CANARY_MISSED: u8 = 32;
const CANARY_LOST: u8 = 64;

const UNREADY: u8 = 2;
const HAS_PAGE: u8 = 4;
const ANSWERS_CANARIES: u8 = 8;

/// From the caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub nonce: u64,
    pub plan: PlanId,
    pub translates: bool,
    /// Chosen when the agent starts. With `sequence`, it tells a probe that was delayed from a newer one.
    pub instance: u64,
    pub sequence: u64,
    /// The caller routes over the path that this probe took.
    pub active: bool,
    /// Asks for the callee's mappings from this position on.
    pub page: Option<u32>,
    pub agreement: Option<Agreement>,
    /// The caller's own addresses, as they appear in the tunnel.
    pub addresses: Vec<IpAddr>,
    pub canaries: CanaryNews,
}

/// How the caller's canaries fare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CanaryNews {
    /// They are answered, or none is sent.
    #[default]
    None,
    /// One has gone unanswered. The callee then looks whether its own firewall keeps them from its agent.
    Missed,
    /// They have gone unanswered for so long that the caller takes the path for broken.
    Lost,
}

/// What the caller makes of the callee's plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agreement {
    pub about: PlanId,
    pub mismatch: bool,
    pub conflicts: Vec<Conflict>,
}

/// From the callee.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub nonce: u64,
    pub plan: PlanId,
    pub translates: bool,
    /// The same on every path to one replica of the callee.
    pub replica: u64,
    /// The reason, if it is unready.
    pub unready: Option<String>,
    pub page: Option<Page>,
    /// It takes canaries, and has sent this reply with the hop limit 255.
    pub answers_canaries: bool,
}

/// A run of the callee's mappings, in the order of their aliases.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    pub total: u32,
    pub offset: u32,
    pub pairs: Vec<Pair>,
}

/// A mapping, without its class. The two ranges have one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub alias: Ipv4Net,
    pub real: Ipv4Net,
}

/// Aliases that stand for different real addresses at the two ends. The three ranges have one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub alias: Ipv4Net,
    pub at_caller: Ipv4Net,
    pub at_callee: Ipv4Net,
}

/// A number that nobody else can predict.
pub(super) fn nonce() -> u64 {
    getrandom::u64().expect("the kernel has random numbers")
}

impl Probe {
    /// Lists are cut to their limits.
    pub fn encode(&self) -> Vec<u8> {
        let agreement = self.agreement.as_ref();
        let flags = [
            (TRANSLATES, self.translates),
            (ACTIVE, self.active),
            (WANTS_PAGE, self.page.is_some()),
            (HAS_AGREEMENT, agreement.is_some()),
            (MISMATCH, agreement.is_some_and(|agreement| agreement.mismatch)),
            (CANARY_MISSED, self.canaries == CanaryNews::Missed),
            (CANARY_LOST, self.canaries == CanaryNews::Lost),
        ];
        let mut out = header(PROBE, &flags, self.nonce, self.plan);
        out.extend([self.instance, self.sequence].map(u64::to_be_bytes).as_flattened());
        push_list(&mut out, &self.addresses, MAX_ADDRESSES, |out, address| match address {
            IpAddr::V4(address) => out.extend([4].into_iter().chain(address.octets())),
            IpAddr::V6(address) => out.extend([6].into_iter().chain(address.octets())),
        });
        out.extend(self.page.into_iter().flat_map(u32::to_be_bytes));
        if let Some(agreement) = agreement {
            out.extend(agreement.about.0.to_be_bytes());
            push_list(&mut out, &agreement.conflicts, MAX_CONFLICTS, |out, conflict| {
                push_ranges(out, &[conflict.alias, conflict.at_caller, conflict.at_callee]);
            });
        }
        out
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut reader, has, nonce, plan) = Reader::open(bytes, PROBE)?;
        let (instance, sequence) = (reader.u64()?, reader.u64()?);
        let addresses = reader.list(MAX_ADDRESSES, |reader| match reader.take()? {
            [4] => reader.take::<4>().map(IpAddr::from),
            [6] => reader.take::<16>().map(IpAddr::from),
            _ => None,
        })?;
        let page = reader.optional(has(WANTS_PAGE), Reader::u32)?;
        let agreement = reader.optional(has(HAS_AGREEMENT), |reader| {
            let about = PlanId(reader.u64()?);
            let conflict = |[alias, at_caller, at_callee]: [Ipv4Net; 3]| Conflict { alias, at_caller, at_callee };
            let conflicts = reader.list(MAX_CONFLICTS, |reader| reader.ranges().map(conflict))?;
            Some(Agreement { about, mismatch: has(MISMATCH), conflicts })
        })?;
        let (translates, active) = (has(TRANSLATES), has(ACTIVE));
        let canaries = match (has(CANARY_LOST), has(CANARY_MISSED)) {
            (true, _) => CanaryNews::Lost,
            (false, true) => CanaryNews::Missed,
            (false, false) => CanaryNews::None,
        };
        Some(Probe { nonce, plan, translates, instance, sequence, active, page, agreement, addresses, canaries })
    }
}

impl Reply {
    /// The reason and the page are cut to their limits.
    pub fn encode(&self) -> Vec<u8> {
        let flags = [
            (TRANSLATES, self.translates),
            (UNREADY, self.unready.is_some()),
            (HAS_PAGE, self.page.is_some()),
            (ANSWERS_CANARIES, self.answers_canaries),
        ];
        let mut out = header(REPLY, &flags, self.nonce, self.plan);
        out.extend(self.replica.to_be_bytes());
        if let Some(reason) = &self.unready {
            push_list(&mut out, reason.as_bytes(), reason.floor_char_boundary(MAX_REASON), |out, &byte| out.push(byte));
        }
        if let Some(page) = &self.page {
            out.extend([page.total, page.offset].map(u32::to_be_bytes).as_flattened());
            push_list(&mut out, &page.pairs, PAGE, |out, pair| push_ranges(out, &[pair.alias, pair.real]));
        }
        out
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut reader, has, nonce, plan) = Reader::open(bytes, REPLY)?;
        let replica = reader.u64()?;
        let unready = reader.optional(has(UNREADY), |reader| {
            String::from_utf8(reader.list(MAX_REASON, |reader| reader.take().map(|[byte]| byte))?).ok()
        })?;
        let page = reader.optional(has(HAS_PAGE), |reader| {
            let (total, offset) = (reader.u32()?, reader.u32()?);
            let pairs = reader.list(PAGE, |reader| reader.ranges().map(|[alias, real]| Pair { alias, real }))?;
            let is_full = pairs.len() == PAGE.min(total.checked_sub(offset)? as usize);
            (is_full && total as usize <= MAX_RANGES).then_some(Page { total, offset, pairs })
        })?;
        Some(Reply {
            nonce,
            plan,
            translates: has(TRANSLATES),
            replica,
            unready,
            page,
            answers_canaries: has(ANSWERS_CANARIES),
        })
    }
}

fn header(kind: u8, flags: &[(u8, bool)], nonce: u64, plan: PlanId) -> Vec<u8> {
    let flags = flags.iter().filter(|&&(_, set)| set).map(|&(flag, _)| flag).sum();
    [&MAGIC_AND_VERSION[..], &[kind, flags], &nonce.to_be_bytes(), &plan.0.to_be_bytes()].concat()
}

fn push_list<T>(out: &mut Vec<u8>, items: &[T], limit: usize, push: impl Fn(&mut Vec<u8>, &T)) {
    out.push(items.len().min(limit) as u8);
    items.iter().take(limit).for_each(|item| push(out, item));
}

/// Ranges of one size.
fn push_ranges(out: &mut Vec<u8>, ranges: &[Ipv4Net]) {
    out.push(ranges[0].prefix_len());
    out.extend(ranges.iter().flat_map(|range| range.network().octets()));
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Reads the header: a test for flags, the nonce and the plan's id.
    fn open(bytes: &'a [u8], kind: u8) -> Option<(Self, impl Fn(u8) -> bool, u64, PlanId)> {
        let mut reader = Reader(bytes.strip_prefix(&MAGIC_AND_VERSION)?.strip_prefix(&[kind])?);
        let ([flags], nonce, plan) = (reader.take()?, reader.u64()?, reader.u64()?);
        Some((reader, move |flag| flags & flag != 0, nonce, PlanId(plan)))
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    fn ranges<const N: usize>(&mut self) -> Option<[Ipv4Net; N]> {
        let [length] = self.take()?;
        let mut ranges = [Ipv4Net::default(); N];
        for range in &mut ranges {
            *range = Ipv4Net::new(Ipv4Addr::from(self.take::<4>()?), length).ok().filter(|net| *net == net.trunc())?;
        }
        Some(ranges)
    }

    fn list<T>(&mut self, limit: usize, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let [count] = self.take().filter(|&[count]| usize::from(count) <= limit)?;
        (0..count).map(|_| read(self)).collect()
    }

    /// The outer `None` is a malformed message.
    fn optional<T>(&mut self, present: bool, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if present { read(self).map(Some) } else { Some(None) }
    }
}
