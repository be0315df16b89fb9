//! One address range as a person writes it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};

/// An address range, perhaps with a pinned alias.
///
/// It parses from `CIDR`, a bare address, or `REAL=ALIAS`. Host bits are kept here, so that a plan can warn of them.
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
    let (address, length) = match text.split_once('/') {
        Some((address, length)) => (address, Some(length)),
        None => (text, None),
    };
    let address: IpAddr = address.trim().parse().map_err(|_| ParseRangeError::Address)?;
    let Some(length) = length.map(str::trim) else {
        return Ok(address.into());
    };
    // Rust's integer parser would accept a plus sign.
    if length.starts_with('+') {
        return Err(ParseRangeError::PrefixLength);
    }
    let length = length.parse().map_err(|_| ParseRangeError::PrefixLength)?;
    IpNet::new(address, length).map_err(|_| ParseRangeError::PrefixLength)
}
