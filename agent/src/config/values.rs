//! The types of single settings, and how each is read from text.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use nat_core::{
    Class, Compat, Endpoint, NetworkRequest, ParseRangeError, Range, Service, Side, SiteName, Topology, Translate,
};
use twinat_netlink::nft::{DevicePattern, InvalidDevice};

use crate::intent::{OnMismatch, Others, Path};
use crate::status::{FastPathMode, LockMode};

/// Something that one word of a setting can be.
pub trait Value: Sized {
    /// The error gives the cause and the remedy.
    fn parse(text: &str) -> Result<Self, String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteMode {
    Manage,
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Value for DevicePattern {
    fn parse(text: &str) -> Result<Self, String> {
        const REMEDY: &str = "name the VPN's device, such as tun0";
        if let Some(stem) = text.strip_suffix('+') {
            return Err(format!("+ is iptables' wildcard; write {stem}*"));
        }
        let is_wildcard = text.ends_with('*');
        if text == "lo" || is_wildcard && "lo".starts_with(text.trim_end_matches('*')) {
            return Err(format!("it would make loopback a tunnel; {REMEDY}"));
        }
        text.parse().map_err(|cause| match cause {
            InvalidDevice::Length => format!("{cause}; {REMEDY}"),
            InvalidDevice::Characters => cause.to_string(),
        })
    }
}

impl Value for Path {
    fn parse(text: &str) -> Result<Self, String> {
        let (device, gateway) = text.split_once('@').map_or((text, None), |(device, hop)| (device, Some(hop.trim())));
        let device = DevicePattern::parse(device.trim())?;
        if device.is_wildcard() {
            return Err("a path goes over one device; remove the *".into());
        }
        Ok(Path { device, gateway: gateway.map(IpAddr::parse).transpose()? })
    }
}

impl Value for IpAddr {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('[').trim_end_matches(']');
        range::<Range>(text, "write the shoot end's address in the tunnel")?;
        let address = text.parse().map(|ip: IpAddr| ip.to_canonical());
        let address = address.ok().filter(|ip| !ip.is_unspecified() && !ip.is_multicast() && !ip.is_loopback());
        address.ok_or_else(|| "not the address of another host; write the shoot end's address in the tunnel".into())
    }
}

impl Value for Ipv6Net {
    fn parse(text: &str) -> Result<Self, String> {
        let network = text.parse().map(|network: Ipv6Net| network.trunc());
        network.map_err(|_| "not an IPv6 network; write it as fd8f:6d53:b97a:1::/96".into())
    }
}

impl Value for Range {
    fn parse(text: &str) -> Result<Self, String> {
        range(text, "write a range such as 10.250.0.0/16, or REAL=ALIAS")
    }
}

/// Anything that is written as a range. `remedy` is for a fault that has none of its own.
pub(super) fn range<T: FromStr<Err = ParseRangeError>>(text: &str, remedy: &str) -> Result<T, String> {
    let is_a_netmask = |address: Ipv4Addr| address.to_bits().leading_ones() == address.to_bits().count_ones();
    if text.starts_with("255.") && text.parse().is_ok_and(is_a_netmask) {
        return Err("it is a netmask, and no range; put a slash or a space before it, in place of the comma".into());
    }
    text.parse().map_err(|cause: ParseRangeError| cause.explain(text, remedy))
}

impl Value for Class {
    fn parse(text: &str) -> Result<Self, String> {
        choice(text, &Class::ALL.map(|class| (class.name(), class)))
    }
}

impl Value for (Class, Ipv4Net) {
    fn parse(text: &str) -> Result<Self, String> {
        let fault = || "not a class and an IPv4 range; write it as shoot-pods=245.0.0.0/8".to_string();
        let (class, pool) = text.split_once('=').ok_or_else(fault)?;
        let pool: Range = range(pool, "write it as shoot-pods=245.0.0.0/8")?;
        match (pool.net(), pool.pin()) {
            (IpNet::V4(pool), None) => Ok((Class::parse(class.trim())?, pool)),
            _ => Err(fault()),
        }
    }
}

impl Value for Ipv4Net {
    fn parse(text: &str) -> Result<Self, String> {
        match range(text, "write a range such as 10.192.0.0/10")? {
            NetworkRequest { real: IpNet::V4(range), alias: None } => Ok(range),
            _ => Err("not an IPv4 range; write one such as 10.192.0.0/10".into()),
        }
    }
}

impl Value for NetworkRequest {
    fn parse(text: &str) -> Result<Self, String> {
        range(text, "write a network such as 192.168.1.0/24, or REAL=ALIAS")
    }
}

impl Value for SiteName {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.parse()?)
    }
}

impl Value for Endpoint {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

impl Value for Service {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.parse()?)
    }
}

impl Value for u32 {
    fn parse(text: &str) -> Result<Self, String> {
        let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
        let number = hex.map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16));
        number.map_err(|_| "not a whole number below 2^32; write it in decimal, or in hex after 0x".into())
    }
}

impl Value for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        humantime::parse_duration(text).map_err(|_| "not a duration; write it with a unit, such as 100ms or 30s".into())
    }
}

impl Value for SocketAddr {
    fn parse(text: &str) -> Result<Self, String> {
        let on = |host: IpAddr, port: &str| Some(SocketAddr::new(host, port.parse().ok()?));
        let address = match text.split_once(':') {
            Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST.into(), port),
            // Go's spelling of "every address".
            Some(("", port)) => on(Ipv6Addr::UNSPECIFIED.into(), port),
            _ => text.parse().ok(),
        };
        address.ok_or_else(|| "not an address and a port; write it as 127.0.0.1:9470 or [::]:9470".into())
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" | "yes" | "on" => Ok(true),
            "false" | "f" | "0" | "no" | "off" => Ok(false),
            _ => Err("not a boolean; write true or false".into()),
        }
    }
}

/// A boolean does too, as in the chart's `fastPath`.
impl Value for FastPathMode {
    fn parse(text: &str) -> Result<Self, String> {
        let switch = bool::parse(text).map(|is_on| if is_on { Self::Auto } else { Self::Off });
        switch.or_else(|_| choice(text, &[("auto", Self::Auto), ("require", Self::Require), ("off", Self::Off)]))
    }
}

macro_rules! choices {
    ($($type:ty { $($word:literal => $value:ident),+ })+) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                choice(text, &[$(($word, Self::$value)),+])
            }
        }
    )+};
}

choices! {
    Side { "seed" => Seed, "shoot" => Shoot }
    Topology { "non-ha" => NonHa, "ha" => Ha }
    Translate { "auto" => Auto, "always" => Always, "on-overlap" => OnOverlap }
    Compat { "vpn2" => Vpn2, "none" => None }
    RouteMode { "manage" => Manage, "leave" => Leave }
    OnMismatch { "drop" => Drop, "warn" => Warn }
    Others { "drop" => Drop, "leave" => Leave }
    LockMode { "auto" => Auto, "require" => Require, "guard" => Guard, "off" => Off }
    LogFormat { "text" => Text, "json" => Json }
    tracing::Level { "error" => ERROR, "warn" => WARN, "info" => INFO, "debug" => DEBUG, "trace" => TRACE }
}

/// Ignores case, and how the parts of a word are joined.
fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let plain = |word: &str| word.replace(['-', '_'], "").to_ascii_lowercase();
    let found = choices.iter().find(|(word, _)| plain(word) == plain(text));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        format!("not a known value; use one of {}", words.join(", "))
    })
}
