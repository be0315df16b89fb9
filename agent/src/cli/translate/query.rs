//! The addresses that a user asks about.

use std::net::{IpAddr, SocketAddr};

use nat_core::SiteName;

use crate::input::BadInput;

/// One address to look up.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// As it was typed.
    pub input: &'a str,
    /// The site of `SITE:ADDRESS`.
    pub site: Option<&'a str>,
    pub address: IpAddr,
}

/// Each argument may be a list, separated by commas or white space.
pub fn parse_addresses(arguments: &[String], may_name_sites: bool) -> Result<Vec<Query<'_>>, BadInput> {
    let words = arguments.iter().flat_map(|argument| argument.split(|c: char| c == ',' || c.is_whitespace()));
    let mut addresses = Vec::new();
    let mut faults = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        let of_site = || {
            let (site, address) =
                word.split_once(':').filter(|(site, _)| may_name_sites && site.parse::<SiteName>().is_ok())?;
            Some((Some(site), parse_address(address)?))
        };
        match parse_address(word).map(|address| (None, address)).or_else(of_site) {
            Some((site, address)) => addresses.push(Query { input: word, site, address: address.to_canonical() }),
            None if word.contains('/') => {
                faults.push(format!("{word} is not a single address; `twinat plan` shows the aliases of ranges"));
            }
            None => faults.push(format!("{word} is not an IP address; write one like 244.0.23.42")),
        }
    }
    if !arguments.is_empty() && addresses.is_empty() && faults.is_empty() {
        faults.push("the address is empty; write one like 244.0.23.42".into());
    }
    if faults.is_empty() { Ok(addresses) } else { Err(BadInput(faults)) }
}

/// Takes `244.0.1.2`, `244.0.1.2:443`, and tcpdump's `244.0.1.2.443`.
fn parse_address(word: &str) -> Option<IpAddr> {
    let with_port = |text: &str| text.parse::<SocketAddr>().ok().map(|socket| socket.ip());
    let dotted = || word.rsplit_once('.').and_then(|(address, port)| with_port(&format!("{address}:{port}")));
    word.parse().ok().or_else(|| with_port(word)).or_else(dotted)
}

/// A part of an answer, which may be missing, as a table shows it.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
