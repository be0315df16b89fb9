//! The cheapest test that a rule can make.

use ipnet::IpNet;

use super::{Field, Interval, TcpFlags};

/// A test of four aligned bytes, whatever the packet's family and protocol. The kernel does this one inline, and each
/// other test by function calls. So it stands ahead of an exact test, and spares most packets that one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    pub header: Header,
    /// In bytes.
    pub offset: u32,
    pub mask: u32,
    pub value: u32,
    pub equal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Network,
    Transport,
}

impl Word {
    /// Passes every segment with these flags.
    pub fn of_flags(flags: TcpFlags) -> Word {
        let (mask, value, equal) = flags.bits();
        Word {
            header: Header::Transport,
            offset: 12,
            mask: u32::from(mask) << 16,
            value: u32::from(value) << 16,
            equal,
        }
    }

    /// Passes every packet whose address is in `run`, if that is IPv4.
    pub fn around(field: Field, run: Interval) -> Option<Word> {
        let IpNet::V4(net) = run.enclosing_prefix() else { return None };
        let (offset, mask) = (if field == Field::Source { 12 } else { 16 }, net.netmask().to_bits());
        Some(Word { header: Header::Network, offset, mask, value: net.network().to_bits(), equal: true })
    }
}
