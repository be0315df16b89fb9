//! One address range as a person writes it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};

/// An address range, perhaps with a pinned alias.
///
/// It parses from `CIDR`, a bare address, an address and its netmask, or `REAL=ALIAS`.
/// Host bits are kept here, so that a plan can warn of them.
///
/// ```
/// let range: nat_core::Range = "10.250.0.0/16=242.7.0.0/16".parse()?;
/// assert_eq!(range.pin().unwrap().to_string(), "242.7.0.0/16");
/// assert!("10.250.0.0/16=242.7.0.0/24".parse::<nat_core::Range>().is_err());
/// # Ok::<(), nat_core::ParseRangeError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    net: IpNet,
    pin: Option<Ipv4Net>,
}

/// Why a text is not a [`Range`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParseRangeError {
    /// The part before the slash is no address.
    Address,
    /// The part after the slash is no prefix length of that family.
    PrefixLength,
    /// One half of a pin is IPv6.
    PinFamily,
    /// The halves of a pin differ in size.
    PinSize,
}

impl Range {
    /// The real range, as given.
    pub fn net(self) -> IpNet {
        self.net
    }

    /// The alias that the range must get.
    pub fn pin(self) -> Option<Ipv4Net> {
        self.pin
    }
}

impl From<IpNet> for Range {
    fn from(net: IpNet) -> Self {
        Range { net, pin: None }
    }
}

impl FromStr for Range {
    type Err = ParseRangeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((real, alias)) = text.split_once('=') else {
            return parse_net(text).map(Range::from);
        };
        match (parse_net(real)?, parse_net(alias)?) {
            (IpNet::V4(real), IpNet::V4(alias)) if real.prefix_len() == alias.prefix_len() => {
                Ok(Range { net: real.into(), pin: Some(alias) })
            }
            (IpNet::V4(_), IpNet::V4(_)) => Err(ParseRangeError::PinSize),
            _ => Err(ParseRangeError::PinFamily),
        }
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pin {
            Some(pin) => write!(f, "{}={pin}", self.net),
            None => self.net.fmt(f),
        }
    }
}

impl fmt::Display for ParseRangeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Address => "not an IPv4 or IPv6 address",
            Self::PrefixLength => "the prefix length must be 0 to 32 for IPv4, or 0 to 128 for IPv6",
            Self::PinFamily => "only IPv4 ranges have aliases",
            Self::PinSize => "a pinned alias must have the same prefix length as its range",
        })
    }
}

impl std::error::Error for ParseRangeError {}

/// Uses std's address parser, which refuses `010.0.0.1`: other tools read that as octal.
pub(crate) fn parse_net(text: &str) -> Result<IpNet, ParseRangeError> {
    let (address, length) = match text.split_once('/').or_else(|| before_a_netmask(text)) {
        Some((address, length)) => (address, Some(length)),
        None => (text, None),
    };
    let address: IpAddr = address.trim().parse().map_err(|_| ParseRangeError::Address)?;
    let Some(length) = length.map(str::trim) else {
        return Ok(address.into());
    };
    if let (IpAddr::V4(address), Ok(netmask)) = (address, length.parse()) {
        return Ipv4Net::with_netmask(address, netmask).map(IpNet::V4).map_err(|_| ParseRangeError::PrefixLength);
    }
    // Rust's integer parser would accept a plus sign.
    if length.starts_with('+') {
        return Err(ParseRangeError::PrefixLength);
    }
    let length = length.parse().map_err(|_| ParseRangeError::PrefixLength)?;
    IpNet::new(address, length).map_err(|_| ParseRangeError::PrefixLength)
}

/// Splits `10.0.0.0 255.255.0.0`. Any other second word is more likely a second range.
fn before_a_netmask(text: &str) -> Option<(&str, &str)> {
    text.trim().split_once(char::is_whitespace).filter(|(_, second)| second.trim_start().starts_with("255."))
}

impl ParseRangeError {
    /// What is wrong with the `text` that gave this error, and how to mend it, as `cause; remedy`.
    ///
    /// The common slips have remedies of their own. Any other gets `remedy`.
    ///
    /// ```
    /// let error = "010.0.0.0/16".parse::<nat_core::Range>().unwrap_err();
    /// assert!(error.explain("010.0.0.0/16", "write a range").ends_with("; write 10.0.0.0/16"));
    /// ```
    pub fn explain(self, text: &str, remedy: &str) -> String {
        let slip = text.split('=').find(|half| parse_net(half).is_err()).and_then(|half| slip(half.trim()));
        slip.unwrap_or_else(|| format!("{self}; {remedy}"))
    }
}

fn slip(text: &str) -> Option<String> {
    let address = |text: &str| text.trim().parse::<Ipv4Addr>().ok();
    if let Some((first, last)) =
        text.split_once(['-', '\u{2013}']).and_then(|(first, last)| Some((address(first)?, address(last)?)))
    {
        let prefixes: Vec<_> = ipnet::Ipv4Subnets::new(first, last, 0).take(5).map(|net| net.to_string()).collect();
        let remedy =
            if (1..5).contains(&prefixes.len()) { prefixes.join(", ") } else { "the prefixes that it covers".into() };
        return Some(format!("a span from one address to another is no prefix; write {remedy}"));
    }
    if let Some((real, alias)) = ["->", "\u{2192}"].iter().find_map(|arrow| text.split_once(arrow))
        && let (Ok(real), Ok(alias)) = (parse_net(real), parse_net(alias))
    {
        return Some(format!("an alias follows an equals sign, not an arrow; write {real}={alias}"));
    }
    let (first, rest) = text.split_once(['/', ' ', '\t']).unwrap_or((text, ""));
    if let (Some(network), Some(mask)) = (address(first), address(rest)) {
        match Ipv4Net::with_netmask(network, !mask) {
            Ok(net) if mask.octets()[0] == 0 => return Some(format!("{mask} is a wildcard mask; write {net}")),
            _ if text.contains('/') || mask.octets()[0] == 255 => {
                return Some(format!("the ones of the netmask {mask} have a gap; write a prefix length, such as /24"));
            }
            _ => {}
        }
    }
    let words: Vec<_> = text.split([' ', '\t', ';']).filter(|word| !word.is_empty()).collect();
    if words.len() > 1 && words.iter().all(|word| parse_net(word).is_ok()) {
        return Some("these are several ranges; separate ranges with commas".into());
    }
    let parts: Vec<_> = first.split('.').collect();
    let numbers: Vec<u32> =
        parts.iter().map(|part| part.parse().ok()).collect::<Option<_>>().filter(|_| parts.len() > 1)?;
    let plain = numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(".");
    match numbers.iter().find(|&&number| number > 255) {
        _ if numbers.len() != 4 => {
            Some(format!("an IPv4 address has four parts, and this has {}; write all four", numbers.len()))
        }
        Some(number) => Some(format!("{number} is more than the 255 that a part of an address can be; correct it")),
        None => (plain != first && !first.contains('+')).then(|| {
            format!("some programs read a part with a leading zero as octal; write {plain}{}", &text[first.len()..])
        }),
    }
}
