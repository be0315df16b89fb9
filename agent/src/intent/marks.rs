//! The marks that the rules put on connections. Rules and connections outlive an agent, so these never change.

/// The conntrack mark bit of a connection that crosses the tunnel.
pub const TUNNEL_MARK: u32 = 0x0100_0000;
/// The conntrack mark bit of an entry that is wrong for its sender, and waits to be deleted.
pub const STALE_MARK: u32 = 0x0200_0000;
/// The conntrack mark bit of a connection that was translated because the proxy sent it.
pub const PROXY_MARK: u32 = 0x0400_0000;
/// The conntrack mark bit of a TCP connection that may send nothing more. Its entry is kept, because without one its
/// packets would reach a local host.
pub const CUT_MARK: u32 = 0x0800_0000;
/// All of those bits.
pub const OWN_MARKS: u32 = TUNNEL_MARK | STALE_MARK | PROXY_MARK | CUT_MARK;
/// The socket mark with which `doctor` and the canaries are taken for the proxy. Setting a mark needs privilege.
pub const DOCTOR_MARK: u32 = 0x7477_0000;
/// The socket mark of a gateway's own probes and DNS queries. They need no permission there, and leave from the site's
/// agent address.
pub const AGENT_MARK: u32 = 0x7477_0001;
