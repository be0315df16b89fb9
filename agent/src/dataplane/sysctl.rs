//! The namespace's sysctls.

use std::{fmt, fs, io};

use twinat_netlink::nft::IpVersion;

/// A file under `/proc/sys`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sysctl(String);

impl Sysctl {
    pub fn forwarding(version: IpVersion) -> Self {
        Sysctl(if version == IpVersion::V6 { "net/ipv6/conf/all/forwarding" } else { "net/ipv4/ip_forward" }.into())
    }

    /// A setting under `net.ipv4.conf`, for a device or for `all`.
    pub fn ipv4_conf(device: &str, name: &str) -> Self {
        Sysctl(format!("net/ipv4/conf/{device}/{name}"))
    }

    /// The TTL of this host's own IPv4 packets.
    pub fn default_ttl() -> Self {
        Sysctl("net/ipv4/ip_default_ttl".into())
    }

    /// A setting whose name starts with `net.netfilter.nf_conntrack_`.
    pub fn conntrack(name: &str) -> Self {
        Sysctl(format!("net/netfilter/nf_conntrack_{name}"))
    }

    pub fn read(&self) -> io::Result<i64> {
        fs::read_to_string(self.path())?.trim().parse().map_err(io::Error::other)
    }

    /// False if it cannot be read.
    pub fn is_on(&self) -> bool {
        self.read().is_ok_and(|value| value != 0)
    }

    pub(super) fn write(&self, value: i64) -> io::Result<()> {
        fs::write(self.path(), value.to_string())
    }

    fn path(&self) -> String {
        format!("/proc/sys/{}", self.0)
    }
}

/// As `sysctl` spells it: with dots, and with slashes for the dots in a device's name.
impl fmt::Display for Sysctl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.split('/').map(|part| part.replace('.', "/")).collect::<Vec<_>>().join("."))
    }
}
