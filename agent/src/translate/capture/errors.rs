//! What can be wrong with a capture, and the limits that it must stay within.

/// libpcap's own limit for a block.
pub(super) const MAX_RECORD: usize = 16 << 20;
pub(super) const MAX_INTERFACES: usize = 65_536;

/// Why the input is no capture that can be rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is empty")]
    Empty,
    #[error("it is neither pcap nor pcapng; for text, use --text")]
    NotACapture,
    #[error("it is compressed; unpack it through a pipe, as in `{0} -dc FILE | twinat translate --pcap - ...`")]
    Compressed(&'static str),
    #[error("its link type {0} is none of Ethernet, raw IP, loopback and Linux cooked; capture on the tunnel device")]
    LinkType(u16),
    #[error("its header is unusable: {0}")]
    Header(Damage),
}

/// Why nothing can be read past some point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("the file is truncated")]
    Truncated,
    #[error("a record claims {0} bytes, and the limit is {limit} MiB", limit = MAX_RECORD >> 20)]
    TooLong(usize),
    #[error("a block's lengths contradict each other")]
    Lengths,
    #[error("a section has no byte order mark, or is not of pcapng version 1")]
    Section,
    #[error("a packet names the interface {0}, which no block describes")]
    NoSuchInterface(u32),
    #[error("a section describes more than {MAX_INTERFACES} interfaces")]
    TooManyInterfaces,
}
