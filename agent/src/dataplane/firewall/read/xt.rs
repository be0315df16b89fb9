//! iptables' matches and targets. Both backends store them as the structs of linux/netfilter/xt_*.h.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::dataplane::firewall::marks::{MarkKind, MarkValue};
use crate::dataplane::firewall::model::{Action, Rewrite, Test, span};
use crate::dataplane::firewall::packet::Property;

pub struct Extension<'a> {
    pub name: String,
    pub revision: u32,
    pub info: &'a [u8],
}

impl Extension<'_> {
    /// What a match asks of a packet.
    pub fn tests(&self) -> Vec<Test> {
        let tests = match (self.name.as_str(), self.revision) {
            ("comment", _) => Some(Vec::new()),
            ("tcp", 0) => self.tcp(),
            ("udp", 0) => self.udp(),
            ("multiport", 1) => self.multiport(),
            ("state", 0) => self.u32(0).map(|states| vec![any_bit(Property::State, states, false)]),
            ("conntrack", 2 | 3) => self.conntrack(),
            ("owner", 1) => self.owner(),
            ("mark", 1) => self.mark(MarkKind::Packet),
            ("connmark", 1) => self.mark(MarkKind::Connection),
            ("length", 0) => self.length(),
            _ => None,
        };
        tests.unwrap_or(vec![Test::Unknown])
    }

    /// What a target does, if it ends the chain or sets a mark. Where that is in doubt, it adds a test.
    pub fn action(&self, tests: &mut Vec<Test>) -> Option<Action> {
        const CT_NOTRACK: u16 = 1;
        Some(match self.name.as_str() {
            "REJECT" => Action::Drop,
            "SNAT" => Action::Rewrite(Rewrite::Source(self.new_source())),
            "DNAT" => Action::Rewrite(Rewrite::Destination),
            "REDIRECT" => Action::Rewrite(Rewrite::Redirect),
            "MARK" => {
                let value = MarkValue { from_packet: !self.u32(4)?, from_connection: 0, constant: self.u32(0)? };
                Action::SetMark(MarkKind::Packet, Some(value))
            }
            "CONNMARK" => self.connmark_target()?,
            "MASQUERADE" => Action::Rewrite(Rewrite::Masquerade),
            "NETMAP" => Action::Rewrite(self.netmap().map_or(Rewrite::Destination, Rewrite::Netmap)),
            "NOTRACK" => Action::Rewrite(Rewrite::Untrack),
            "CT" if self.u16(0)? & CT_NOTRACK != 0 => Action::Rewrite(Rewrite::Untrack),
            "NFQUEUE" => {
                tests.push(Test::Unknown);
                Action::Accept
            }
            _ => return None,
        })
    }

    /// Two port ranges, an option, the flags' mask and value, and a bit to invert each.
    fn tcp(&self) -> Option<Vec<Test>> {
        let [option, mask, flags, inverted] = self.bytes(8)?;
        let ports =
            |property, at, bit: u8| Some(ports(property, &[(self.u16(at)?, self.u16(at + 2)?)], inverted & bit != 0));
        let mut tests = vec![ports(Property::SOURCE_PORT, 0, 1)?, ports(Property::DESTINATION_PORT, 4, 2)?];
        tests.push(Test::equals(Property::TCP_FLAGS, &[mask], &[flags], inverted & 4 != 0));
        tests.extend((option != 0).then_some(Test::Unknown));
        Some(tests)
    }

    /// Two port ranges, and a bit to invert each.
    fn udp(&self) -> Option<Vec<Test>> {
        let [inverted] = self.bytes(8)?;
        let ports =
            |property, at, bit: u8| Some(ports(property, &[(self.u16(at)?, self.u16(at + 2)?)], inverted & bit != 0));
        Some(vec![ports(Property::SOURCE_PORT, 0, 1)?, ports(Property::DESTINATION_PORT, 4, 2)?])
    }

    /// Which port, a count, 15 ports, for each whether it starts a range, and whether to invert.
    fn multiport(&self) -> Option<Vec<Test>> {
        let ([which, count], [inverted]) = (self.bytes(0)?, self.bytes(47)?);
        let property = *[Property::SOURCE_PORT, Property::DESTINATION_PORT].get(usize::from(which))?;
        let range = |index: usize| {
            let last = index + usize::from(self.bytes(32 + index)? != [0]);
            Some((self.u16(2 + 2 * index)?, self.u16(2 + 2 * last)?))
        };
        let ranges: Option<Vec<_>> = (0..count.into()).map(range).collect();
        Some(vec![ports(property, &ranges?, inverted != 0)])
    }

    /// After the addresses and ports: what is compared, what is inverted, and the states.
    fn conntrack(&self) -> Option<Vec<Test>> {
        const STATE: u16 = 1;
        const SPELLED_AS_STATE: u16 = 1 << 13;
        let (compared, inverted, states) = (self.u16(146)?, self.u16(148)?, self.u16(150)?);
        let state = (compared & STATE != 0).then(|| any_bit(Property::XtState, states.into(), inverted & STATE != 0));
        Some(state.into_iter().chain((compared & !(STATE | SPELLED_AS_STATE) != 0).then_some(Test::Unknown)).collect())
    }

    /// A range of users and one of groups, which of them are compared, and which are inverted.
    fn owner(&self) -> Option<Vec<Test>> {
        let [compared, inverted] = self.bytes(16)?;
        let mut tests = Vec::from_iter((compared & !3 != 0).then_some(Test::Unknown));
        for (property, at, bit) in [(Property::Uid, 0, 1), (Property::Gid, 8, 2)] {
            let id = self.u32(at).filter(|&first| Some(first) == self.u32(at + 4));
            let test = id.map(|id| Test::equals(property, &[], &id.to_ne_bytes(), inverted & bit != 0));
            tests.extend((compared & bit != 0).then(|| test.unwrap_or(Test::Unknown)));
        }
        Some(tests)
    }

    /// A value, a mask, and whether to invert.
    fn mark(&self, kind: MarkKind) -> Option<Vec<Test>> {
        let (value, mask, [inverted]) = (self.bytes::<4>(0)?, self.bytes::<4>(4)?, self.bytes(8)?);
        Some(vec![Test::equals(Property::Mark(kind), &mask, &value, inverted != 0)])
    }

    /// The least and the greatest length, and whether to invert.
    fn length(&self) -> Option<Vec<Test>> {
        let [first, last] = [self.u16(0)?, self.u16(2)?].map(|length| u32::from(length).to_be_bytes());
        let (spans, negated) = ([span(&first, &last)].into(), self.bytes(4)? != [0]);
        Some(vec![Test::Among { property: Property::BigEndianLength, mask: Vec::new(), spans, negated }])
    }

    /// A value, the masks for the connection's and the packet's mark, in revision 2 a shift, and the mode.
    fn connmark_target(&self) -> Option<Action> {
        const SET: u8 = 0;
        const SAVE: u8 = 1;
        let (constant, connection, packet) = (self.u32(0)?, self.u32(4)?, self.u32(8)?);
        let [_, shift, mode] = if self.revision == 2 { self.bytes(12)? } else { [0, 0, self.bytes::<1>(12)?[0]] };
        let (kind, value) = match mode {
            SET => (MarkKind::Connection, MarkValue { from_packet: 0, from_connection: !connection, constant }),
            SAVE => {
                (MarkKind::Connection, MarkValue { from_packet: packet, from_connection: !connection, constant: 0 })
            }
            _ => (MarkKind::Packet, MarkValue { from_packet: !packet, from_connection: connection, constant: 0 }),
        };
        Some(Action::SetMark(kind, Some(value).filter(|_| shift == 0)))
    }

    /// The first address of the range follows its flags. Revision 0 has a count before those.
    fn new_source(&self) -> Option<Ipv4Addr> {
        self.bytes(if self.revision == 0 { 8 } else { 4 }).map(Ipv4Addr::from_octets)
    }

    /// IPv4's struct counts its ranges, and has one: flags, and the first and the last address.
    fn netmap(&self) -> Option<Ipv4Net> {
        let [first, last] = [self.bytes(8)?, self.bytes(12)?].map(Ipv4Addr::from_octets);
        let host_bits = (first.to_bits() ^ last.to_bits()).count_ones() as u8;
        Ipv4Net::new(first, 32 - host_bits).ok().filter(|_| self.u32(0) == Some(1) && self.info.len() < 32)
    }

    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.info.get(at..)?.first_chunk().copied()
    }

    fn u16(&self, at: usize) -> Option<u16> {
        self.bytes(at).map(u16::from_ne_bytes)
    }

    fn u32(&self, at: usize) -> Option<u32> {
        self.bytes(at).map(u32::from_ne_bytes)
    }
}

fn any_bit(property: Property, bits: u32, negated: bool) -> Test {
    Test::equals(property, &bits.to_ne_bytes(), &[0; 4], !negated)
}

fn ports(property: Property, ranges: &[(u16, u16)], negated: bool) -> Test {
    let spans = ranges.iter().map(|(first, last)| span(&first.to_be_bytes(), &last.to_be_bytes())).collect();
    Test::Among { property, mask: Vec::new(), spans, negated }
}

/// The text before the first NUL.
pub fn c_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
