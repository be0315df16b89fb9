//! Turns a rule's steps into the kernel's expressions, as `nft --debug=netlink` shows them for the same text.

use std::ffi::CStr;
use std::net::IpAddr;

use ipnet::Ipv4Net;
use nftnl::nftnl_sys::*;
use nix::libc::{self, IFNAMSIZ};

use super::device::DevicePattern;
use super::interval::Interval;
use super::model::{
    Addresses, CtState, Field, FlagTest, Header, IpVersion, Rate, RateUnit, Rule, Sender, Step, Transport, WordTest,
};
use super::name::{ChainName, SetName};
use crate::ffi::Value::{Bytes, Name, U8, U32, U64};
use crate::ffi::{Attributes, Expression, Value};

/// The register that every step uses, and the four bytes after its first four.
const REGISTER: u32 = libc::NFT_REG_1 as u32;
const SECOND_WORD: u32 = libc::NFT_REG32_01 as u32;

// From linux/netfilter/nf_tables.h, nf_nat.h and nf_conntrack_common.h.
pub(super) const OBJECT_COUNTER: u32 = 1;
const RT_TCPMSS: u32 = 3;
const EXTHDR_OP_TCPOPT: u32 = 1;
const EXTHDR_IS_PRESENT: u32 = 1;
const NAT_MAP_IPS: u32 = 1;
const NAT_NETMAP: u32 = 1 << 6;
const FIB_RESULT_OIF: u32 = 1;
const FIB_RESULT_OIFNAME: u32 = 2;
const FIB_RESULT_ADDRTYPE: u32 = 3;
const FIB_SADDR: u32 = 1;
const FIB_DADDR: u32 = 1 << 1;
const FIB_IIF: u32 = 1 << 3;
const PAYLOAD_CHECKSUM_INET: u32 = 1;
const PAYLOAD_UPDATES_TRANSPORT_CHECKSUM: u32 = 1;
const DYNSET_ADD: u32 = 0;
const DYNSET_UPDATE: u32 = 1;
const DYNSET_DELETE: u32 = 2;
const CT_SOURCE_IPV4: u32 = 19;
const CT_DESTINATION_IPV4: u32 = 20;
const IPS_CONFIRMED: u32 = 1 << 3;
const IPS_DST_NAT: u32 = 1 << 5;
const CT_INVALID: u32 = 1;
const CT_ESTABLISHED: u32 = 1 << 1;
const CT_RELATED: u32 = 1 << 2;
const CT_UNTRACKED: u32 = 1 << 6;

const ICMP: u8 = libc::IPPROTO_ICMP as u8;
const ICMPV6: u8 = libc::IPPROTO_ICMPV6 as u8;
const TCP: u8 = libc::IPPROTO_TCP as u8;
const TCP_FLAGS_OFFSET: u32 = 13;
const TCP_OPTION_MSS: u8 = 2;
const ARP_OPERATION_OFFSET: u32 = 6;
const IPV4_CHECKSUM_OFFSET: u32 = 10;
const ICMP_CHECKSUM_OFFSET: u32 = 2;

pub(super) fn expressions(rule: &Rule) -> Vec<Expression<'_>> {
    let mut program = Program::default();
    rule.0.iter().for_each(|step| program.step(step));
    program.expressions
}

pub(super) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn equality(equal: bool) -> i32 {
    if equal { libc::NFT_CMP_EQ } else { libc::NFT_CMP_NEQ }
}

#[derive(Default)]
struct Program<'a> {
    expressions: Vec<Expression<'a>>,
    /// What earlier steps have shown about the packet. An `inet` table sees both families.
    version: Option<IpVersion>,
    protocol: Option<u8>,
}

impl<'a> Program<'a> {
    fn step(&mut self, step: &'a Step) {
        match *step {
            Step::InputDevice(ref device) => self.meta(libc::NFT_META_IIFNAME).equals(device_name(device)),
            Step::OutputDevice(ref device) => self.meta(libc::NFT_META_OIFNAME).equals(device_name(device)),
            Step::FromThisHost => self.meta(libc::NFT_META_IIF).equals([0; 4]),
            Step::SentBy(Sender::Gid(gid)) => self.meta(libc::NFT_META_SKGID).equals(gid.to_ne_bytes()),
            Step::SentBy(Sender::Uid(uid)) => self.meta(libc::NFT_META_SKUID).equals(uid.to_ne_bytes()),
            Step::SentBy(Sender::Mark(mark)) => self.meta(libc::NFT_META_MARK).equals(mark.to_ne_bytes()),
            // The load fails if there is no owner, and no user has this id.
            Step::HasOwner => self.meta(libc::NFT_META_SKUID).compare(libc::NFT_CMP_NEQ, vec![0xff; 4]),
            Step::Within(field, run) => self.within(field, run),
            Step::InSet(field, version, ref set) => self.address(field, version).lookup(set, None, 0),
            Step::NotInSet(field, version, ref set) => {
                self.address(field, version).lookup(set, None, libc::NFT_LOOKUP_F_INV)
            }
            Step::Ipv6 => self.family(IpVersion::V6),
            // "More fragments", and the offset.
            Step::Fragment(IpVersion::V4) => {
                (self.family(IpVersion::V4).payload(libc::NFT_PAYLOAD_NETWORK_HEADER, 6, 2))
                    .bitwise([0x3f, 0xff], [0; 2])
                    .compare(libc::NFT_CMP_NEQ, vec![0; 2])
            }
            Step::Fragment(IpVersion::V6) => self.family(IpVersion::V6).has_header(libc::IPPROTO_FRAGMENT as u8),
            Step::Protocol(protocol) => self.protocol(protocol),
            Step::Tcp(flags) => {
                let FlagTest { mask, value, equal } = flags.test();
                self.protocol(TCP)
                    .transport_byte(TCP_FLAGS_OFFSET)
                    .bitwise([mask], [0])
                    .compare(equality(equal), vec![value])
            }
            Step::Word(WordTest { header, offset, mask, value, equal }) => {
                let base = match header {
                    Header::Network => libc::NFT_PAYLOAD_NETWORK_HEADER,
                    Header::Transport => libc::NFT_PAYLOAD_TRANSPORT_HEADER,
                };
                let masked = self.payload(base, offset, 4).bitwise(mask.to_be_bytes(), [0; 4]);
                masked.compare(equality(equal), value.to_be_bytes().into())
            }
            Step::Icmp(first, last) => {
                self.family(IpVersion::V4).protocol(ICMP).transport_byte(0).between(vec![first], vec![last])
            }
            Step::Icmp6(first, last) => {
                self.family(IpVersion::V6).protocol(ICMPV6).transport_byte(0).between(vec![first], vec![last])
            }
            Step::OnLink => self.family(IpVersion::V6).payload(libc::NFT_PAYLOAD_NETWORK_HEADER, 7, 1).equals([255]),
            Step::InState(state) => self.conntrack(libc::NFT_CT_STATE).has_bits(
                match state {
                    CtState::Invalid => CT_INVALID,
                    CtState::Established => CT_ESTABLISHED,
                    CtState::Related => CT_RELATED,
                    CtState::Untracked => CT_INVALID | CT_UNTRACKED,
                },
                true,
            ),
            Step::Original => self.conntrack(libc::NFT_CT_DIRECTION).equals([0]),
            Step::Reply => self.conntrack(libc::NFT_CT_DIRECTION).equals([1]),
            Step::DestinationWasTranslated => self.conntrack(libc::NFT_CT_STATUS).has_bits(IPS_DST_NAT, true),
            Step::Marked(bit) => self.conntrack(libc::NFT_CT_MARK).has_bits(bit, true),
            Step::Unmarked(bit) => self.conntrack(libc::NFT_CT_MARK).has_bits(bit, false),
            Step::Confirmed => self.conntrack(libc::NFT_CT_STATUS).has_bits(IPS_CONFIRMED, true),
            Step::SourceRoutedOver(ref device) => self.fib(FIB_SADDR, FIB_RESULT_OIFNAME).equals(device_name(device)),
            Step::FailsReversePath => self.fib(FIB_SADDR | FIB_IIF, FIB_RESULT_OIF).equals([0; 4]),
            Step::NotForwarded => {
                let unicast = u32::from(libc::RTN_UNICAST).to_ne_bytes();
                self.fib(FIB_DADDR, FIB_RESULT_ADDRTYPE).compare(libc::NFT_CMP_NEQ, unicast.into())
            }
            Step::ToLinkLocalMac => (self.meta(libc::NFT_META_PKTTYPE).equals([libc::PACKET_MULTICAST]))
                .payload(libc::NFT_PAYLOAD_LL_HEADER, 0, 6)
                .bitwise([0xff, 0xff, 0xff, 0xff, 0xff, 0xf0], [0; 6])
                .equals([0x01, 0x80, 0xc2, 0, 0, 0]),
            Step::SourcePortNotIn(ref set) => self.port(Field::Source).lookup(set, None, libc::NFT_LOOKUP_F_INV),
            Step::Port(field, port) => self.port(field).equals(port.to_be_bytes()),
            Step::Ports(transport, field, first, last) => {
                self.port_of(transport, field).between(first.to_be_bytes().into(), last.to_be_bytes().into())
            }
            Step::HopLimitAtMost(version, limit) => {
                let offset = if version == IpVersion::V6 { 7 } else { 8 };
                let loaded = self.family(version).payload(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, 1);
                loaded.compare(libc::NFT_CMP_LTE, vec![limit])
            }
            Step::ArpRequest => (self.payload(libc::NFT_PAYLOAD_NETWORK_HEADER, ARP_OPERATION_OFFSET, 2))
                .equals(libc::ARPOP_REQUEST.to_be_bytes()),
            Step::Exceeds(rate) => self.exceeds(rate),
            Step::SetMark(bit) => self
                .conntrack(libc::NFT_CT_MARK)
                .bitwise((!bit).to_ne_bytes(), bit.to_ne_bytes())
                .push(c"ct", [(NFTNL_EXPR_CT_KEY, int(libc::NFT_CT_MARK)), (NFTNL_EXPR_CT_SREG, U32(REGISTER))]),
            Step::ClampMss(size) => self.clamp(size),
            Step::Count(ref counter) => self.push(
                c"objref",
                [
                    (NFTNL_EXPR_OBJREF_IMM_TYPE, U32(OBJECT_COUNTER)),
                    (NFTNL_EXPR_OBJREF_IMM_NAME, Name(counter.as_c_str())),
                ],
            ),
            Step::Translate(field, ref map) => {
                self.address(field, IpVersion::V4).lookup(map, Some(REGISTER), 0).netmap(field)
            }
            Step::TranslateTo(field, prefix) => {
                let last = [
                    (NFTNL_EXPR_IMM_DREG, U32(SECOND_WORD)),
                    (NFTNL_EXPR_IMM_DATA, Bytes(prefix.broadcast().octets().into())),
                ];
                self.family(IpVersion::V4)
                    .immediate(prefix.network().octets().into())
                    .push(c"immediate", last)
                    .netmap(field)
            }
            Step::SetSource(address) => self.set_address(Field::Source, address.into()),
            Step::SetDestination(address) => self.set_address(Field::Destination, address),
            Step::KeepSource(version) => self.address(Field::Source, version).nat(Field::Source, version),
            Step::Rewrite(field, prefix) => {
                let place = (libc::NFT_PAYLOAD_NETWORK_HEADER, field.offset(IpVersion::V4));
                self.family(IpVersion::V4).rewrite(
                    place,
                    prefix,
                    IPV4_CHECKSUM_OFFSET,
                    PAYLOAD_UPDATES_TRANSPORT_CHECKSUM,
                )
            }
            // The kernel corrects only a header's own checksum, so that of the quoted header stays. Linux ignores it.
            Step::RewriteQuote(field, prefix) => {
                let place = (libc::NFT_PAYLOAD_TRANSPORT_HEADER, field.quoted_offset());
                self.rewrite(place, prefix, ICMP_CHECKSUM_OFFSET, 0)
            }
            Step::Masquerade => self.push(c"masq", []),
            Step::AddSourcePort(ref set) => self.port(Field::Source).change_set(set, DYNSET_ADD),
            Step::DeleteSourcePort(ref set) => self.port(Field::Source).change_set(set, DYNSET_DELETE),
            Step::Record(addresses, ref set) => self.address_pair(addresses).change_set(set, DYNSET_UPDATE),
            Step::Accept => self.verdict(libc::NF_ACCEPT, None),
            Step::Drop => self.verdict(libc::NF_DROP, None),
            Step::Reset => self.push(c"reject", [(NFTNL_EXPR_REJECT_TYPE, int(libc::NFT_REJECT_TCP_RST))]),
            Step::Prohibit => self.push(
                c"reject",
                [
                    (NFTNL_EXPR_REJECT_TYPE, int(libc::NFT_REJECT_ICMPX_UNREACH)),
                    (NFTNL_EXPR_REJECT_CODE, U8(libc::NFT_REJECT_ICMPX_ADMIN_PROHIBITED as u8)),
                ],
            ),
            Step::Return => self.verdict(libc::NFT_RETURN, None),
            Step::Jump(ref chain) => self.verdict(libc::NFT_JUMP, Some(chain)),
            Step::Goto(ref chain) => self.verdict(libc::NFT_GOTO, Some(chain)),
            Step::JumpBy(field, version, ref map) => {
                self.address(field, version).lookup(map, Some(libc::NFT_REG_VERDICT as u32), 0)
            }
        };
    }

    /// Tests the IP version, unless an earlier step has.
    fn family(&mut self, version: IpVersion) -> &mut Self {
        if self.version != Some(version) {
            self.version = Some(version);
            let family = if version == IpVersion::V6 { libc::NFPROTO_IPV6 } else { libc::NFPROTO_IPV4 };
            self.meta(libc::NFT_META_NFPROTO).equals([family as u8]);
        }
        self
    }

    /// Tests the transport protocol, unless an earlier step has.
    fn protocol(&mut self, protocol: u8) -> &mut Self {
        if self.protocol != Some(protocol) {
            self.protocol = Some(protocol);
            self.meta(libc::NFT_META_L4PROTO).equals([protocol]);
        }
        self
    }

    fn meta(&mut self, key: i32) -> &mut Self {
        self.push(c"meta", [(NFTNL_EXPR_META_KEY, int(key)), (NFTNL_EXPR_META_DREG, U32(REGISTER))])
    }

    fn conntrack(&mut self, key: i32) -> &mut Self {
        self.push(c"ct", [(NFTNL_EXPR_CT_KEY, int(key)), (NFTNL_EXPR_CT_DREG, U32(REGISTER))])
    }

    fn address(&mut self, field: Field, version: IpVersion) -> &mut Self {
        self.address_start(field, version, version.address_bytes())
    }

    /// Loads the first bytes of an address.
    fn address_start(&mut self, field: Field, version: IpVersion, bytes: u32) -> &mut Self {
        self.family(version).payload(libc::NFT_PAYLOAD_NETWORK_HEADER, field.offset(version), bytes)
    }

    /// Chooses the cheapest test, as nft does: whole bytes, a mask, or two comparisons.
    fn within(&mut self, field: Field, run: Interval) -> &mut Self {
        let first = octets(run.first);
        let version = IpVersion::of(run.first);
        match run.as_prefix().map(|prefix| (prefix.prefix_len(), prefix.netmask())) {
            Some((bits @ 1.., _)) if bits % 8 == 0 => {
                self.address_start(field, version, (bits / 8).into()).equals(&first[..usize::from(bits / 8)])
            }
            Some((_, IpAddr::V4(mask))) => self.address(field, version).bitwise(mask.octets(), [0; 4]).equals(first),
            _ => self.address(field, version).between(first, octets(run.last)),
        }
    }

    fn has_header(&mut self, kind: u8) -> &mut Self {
        self.push(
            c"exthdr",
            [
                (NFTNL_EXPR_EXTHDR_DREG, U32(REGISTER)),
                (NFTNL_EXPR_EXTHDR_TYPE, U8(kind)),
                (NFTNL_EXPR_EXTHDR_OFFSET, U32(0)),
                (NFTNL_EXPR_EXTHDR_LEN, U32(1)),
                (NFTNL_EXPR_EXTHDR_FLAGS, U32(EXTHDR_IS_PRESENT)),
            ],
        )
        .equals([1])
    }

    fn immediate(&mut self, value: Vec<u8>) -> &mut Self {
        self.push(c"immediate", [(NFTNL_EXPR_IMM_DREG, U32(REGISTER)), (NFTNL_EXPR_IMM_DATA, Bytes(value))])
    }

    /// Looks up the route to one of the packet's addresses.
    fn fib(&mut self, address: u32, result: u32) -> &mut Self {
        self.push(
            c"fib",
            [
                (NFTNL_EXPR_FIB_DREG, U32(REGISTER)),
                (NFTNL_EXPR_FIB_RESULT, U32(result)),
                (NFTNL_EXPR_FIB_FLAGS, U32(address)),
            ],
        )
    }

    fn exceeds(&mut self, Rate { per_second, burst, unit }: Rate) -> &mut Self {
        let kind = if unit == RateUnit::Bytes { libc::NFT_LIMIT_PKT_BYTES } else { libc::NFT_LIMIT_PKTS };
        self.push(
            c"limit",
            [
                (NFTNL_EXPR_LIMIT_RATE, U64(per_second.into())),
                (NFTNL_EXPR_LIMIT_UNIT, U64(1)),
                (NFTNL_EXPR_LIMIT_BURST, U32(burst)),
                (NFTNL_EXPR_LIMIT_TYPE, int(kind)),
                (NFTNL_EXPR_LIMIT_FLAGS, int(libc::NFT_LIMIT_F_INV)),
            ],
        )
    }

    fn change_set(&mut self, set: &'a SetName, operation: u32) -> &mut Self {
        self.push(
            c"dynset",
            [
                (NFTNL_EXPR_DYNSET_SREG_KEY, U32(REGISTER)),
                (NFTNL_EXPR_DYNSET_OP, U32(operation)),
                (NFTNL_EXPR_DYNSET_SET_NAME, Name(set.as_c_str())),
            ],
        )
    }

    fn port(&mut self, field: Field) -> &mut Self {
        self.port_of(Transport::Tcp, field)
    }

    fn port_of(&mut self, transport: Transport, field: Field) -> &mut Self {
        let offset = if field == Field::Source { 0 } else { 2 };
        self.protocol(transport as u8).payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset, 2)
    }

    /// Gives the IPv4 address at a header and an offset this prefix, and corrects the checksum at `checksum` in that header.
    fn rewrite(&mut self, (base, offset): (i32, u32), prefix: Ipv4Net, checksum: u32, flags: u32) -> &mut Self {
        self.payload(base, offset, 4).bitwise(prefix.hostmask().octets(), prefix.network().octets()).push(
            c"payload",
            [
                (NFTNL_EXPR_PAYLOAD_SREG, U32(REGISTER)),
                (NFTNL_EXPR_PAYLOAD_BASE, int(base)),
                (NFTNL_EXPR_PAYLOAD_OFFSET, U32(offset)),
                (NFTNL_EXPR_PAYLOAD_LEN, U32(4)),
                (NFTNL_EXPR_PAYLOAD_CSUM_TYPE, U32(PAYLOAD_CHECKSUM_INET)),
                (NFTNL_EXPR_PAYLOAD_CSUM_OFFSET, U32(checksum)),
                (NFTNL_EXPR_PAYLOAD_FLAGS, U32(flags)),
            ],
        )
    }

    /// Loads the source, and right after it the destination.
    fn address_pair(&mut self, addresses: Addresses) -> &mut Self {
        let Addresses::Packet(version) = addresses else {
            for (key, register) in [(CT_SOURCE_IPV4, REGISTER), (CT_DESTINATION_IPV4, SECOND_WORD)] {
                let original = (NFTNL_EXPR_CT_DIR, U8(0));
                self.push(c"ct", [(NFTNL_EXPR_CT_KEY, U32(key)), (NFTNL_EXPR_CT_DREG, U32(register)), original]);
            }
            return self;
        };
        let register = if version == IpVersion::V6 { libc::NFT_REG_2 as u32 } else { SECOND_WORD };
        let (offset, length) = (Field::Destination.offset(version), version.address_bytes());
        self.address(Field::Source, version).payload_into(register, libc::NFT_PAYLOAD_NETWORK_HEADER, offset, length)
    }

    fn set_address(&mut self, field: Field, address: IpAddr) -> &mut Self {
        self.immediate(octets(address)).nat(field, IpVersion::of(address))
    }

    /// Translates to the address in the register.
    fn nat(&mut self, field: Field, version: IpVersion) -> &mut Self {
        let family = if version == IpVersion::V6 { libc::NFPROTO_IPV6 } else { libc::NFPROTO_IPV4 };
        self.push(
            c"nat",
            [
                (NFTNL_EXPR_NAT_TYPE, nat_type(field)),
                (NFTNL_EXPR_NAT_FAMILY, int(family)),
                (NFTNL_EXPR_NAT_REG_ADDR_MIN, U32(REGISTER)),
            ],
        )
    }

    fn transport_byte(&mut self, offset: u32) -> &mut Self {
        self.payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset, 1)
    }

    fn payload(&mut self, base: i32, offset: u32, length: u32) -> &mut Self {
        self.payload_into(REGISTER, base, offset, length)
    }

    fn payload_into(&mut self, register: u32, base: i32, offset: u32, length: u32) -> &mut Self {
        self.push(
            c"payload",
            [
                (NFTNL_EXPR_PAYLOAD_DREG, U32(register)),
                (NFTNL_EXPR_PAYLOAD_BASE, int(base)),
                (NFTNL_EXPR_PAYLOAD_OFFSET, U32(offset)),
                (NFTNL_EXPR_PAYLOAD_LEN, U32(length)),
            ],
        )
    }

    fn equals(&mut self, value: impl Into<Vec<u8>>) -> &mut Self {
        self.compare(libc::NFT_CMP_EQ, value.into())
    }

    fn between(&mut self, first: Vec<u8>, last: Vec<u8>) -> &mut Self {
        if first == last {
            return self.equals(first);
        }
        self.compare(libc::NFT_CMP_GTE, first).compare(libc::NFT_CMP_LTE, last)
    }

    fn has_bits(&mut self, bits: u32, any: bool) -> &mut Self {
        self.bitwise(bits.to_ne_bytes(), [0; 4]).compare(equality(!any), vec![0; 4])
    }

    fn compare(&mut self, operator: i32, value: Vec<u8>) -> &mut Self {
        self.push(
            c"cmp",
            [
                (NFTNL_EXPR_CMP_SREG, U32(REGISTER)),
                (NFTNL_EXPR_CMP_OP, int(operator)),
                (NFTNL_EXPR_CMP_DATA, Bytes(value)),
            ],
        )
    }

    fn bitwise<const N: usize>(&mut self, mask: [u8; N], xor: [u8; N]) -> &mut Self {
        self.push(
            c"bitwise",
            [
                (NFTNL_EXPR_BITWISE_SREG, U32(REGISTER)),
                (NFTNL_EXPR_BITWISE_DREG, U32(REGISTER)),
                (NFTNL_EXPR_BITWISE_LEN, U32(N as u32)),
                (NFTNL_EXPR_BITWISE_MASK, Bytes(mask.into())),
                (NFTNL_EXPR_BITWISE_XOR, Bytes(xor.into())),
            ],
        )
    }

    /// The flags are sent even if they are zero, so that the comparison notices an inverted lookup.
    fn lookup(&mut self, set: &'a SetName, value_into: Option<u32>, flags: i32) -> &mut Self {
        let always = [
            (NFTNL_EXPR_LOOKUP_SREG, U32(REGISTER)),
            (NFTNL_EXPR_LOOKUP_SET, Name(set.as_c_str())),
            (NFTNL_EXPR_LOOKUP_FLAGS, int(flags)),
        ];
        self.push(
            c"lookup",
            always.into_iter().chain(value_into.map(|register| (NFTNL_EXPR_LOOKUP_DREG, U32(register)))),
        )
    }

    fn netmap(&mut self, field: Field) -> &mut Self {
        self.push(
            c"nat",
            [
                (NFTNL_EXPR_NAT_TYPE, nat_type(field)),
                (NFTNL_EXPR_NAT_FAMILY, int(libc::NFPROTO_IPV4)),
                (NFTNL_EXPR_NAT_REG_ADDR_MIN, U32(REGISTER)),
                (NFTNL_EXPR_NAT_REG_ADDR_MAX, U32(SECOND_WORD)),
                (NFTNL_EXPR_NAT_FLAGS, U32(NAT_NETMAP | NAT_MAP_IPS)),
            ],
        )
    }

    /// The kernel only ever lowers the option.
    fn clamp(&mut self, size: Option<u16>) -> &mut Self {
        match size {
            Some(size) => self.immediate(size.to_be_bytes().into()),
            None => self.push(c"rt", [(NFTNL_EXPR_RT_KEY, U32(RT_TCPMSS)), (NFTNL_EXPR_RT_DREG, U32(REGISTER))]).push(
                c"byteorder",
                [
                    (NFTNL_EXPR_BYTEORDER_SREG, U32(REGISTER)),
                    (NFTNL_EXPR_BYTEORDER_DREG, U32(REGISTER)),
                    (NFTNL_EXPR_BYTEORDER_OP, int(libc::NFT_BYTEORDER_HTON)),
                    (NFTNL_EXPR_BYTEORDER_LEN, U32(2)),
                    (NFTNL_EXPR_BYTEORDER_SIZE, U32(2)),
                ],
            ),
        }
        .push(
            c"exthdr",
            [
                (NFTNL_EXPR_EXTHDR_SREG, U32(REGISTER)),
                (NFTNL_EXPR_EXTHDR_OP, U32(EXTHDR_OP_TCPOPT)),
                (NFTNL_EXPR_EXTHDR_TYPE, U8(TCP_OPTION_MSS)),
                (NFTNL_EXPR_EXTHDR_OFFSET, U32(2)),
                (NFTNL_EXPR_EXTHDR_LEN, U32(2)),
            ],
        )
    }

    fn verdict(&mut self, code: i32, chain: Option<&'a ChainName>) -> &mut Self {
        let always = [(NFTNL_EXPR_IMM_DREG, int(libc::NFT_REG_VERDICT)), (NFTNL_EXPR_IMM_VERDICT, int(code))];
        self.push(
            c"immediate",
            always.into_iter().chain(chain.map(|chain| (NFTNL_EXPR_IMM_CHAIN, Name(chain.as_c_str())))),
        )
    }

    fn push(&mut self, name: &'static CStr, attributes: impl IntoIterator<Item = (u32, Value<'a>)>) -> &mut Self {
        self.expressions.push(Expression(name, Attributes::from_iter(attributes)));
        self
    }
}

fn nat_type(field: Field) -> Value<'static> {
    int(if field == Field::Source { libc::NFT_NAT_SNAT } else { libc::NFT_NAT_DNAT })
}

fn int(number: i32) -> Value<'static> {
    U32(number as u32)
}

/// A prefix is compared alone, and a whole name with the zeros after it.
fn device_name(device: &DevicePattern) -> Vec<u8> {
    let mut name = device.stem().as_bytes().to_vec();
    if !device.is_wildcard() {
        name.resize(IFNAMSIZ, 0);
    }
    name
}
