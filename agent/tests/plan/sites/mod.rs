//! Files with sites.

mod formats;
mod openvpn;
mod refusals;

use crate::Ran;

/// A hub, and one customer of each kind.
const HUB: &str = include_str!("../../data/sites.yaml");

const OFFICES: &str = "\
sites:
  berlin: {networks: 192.168.1.0/24=10.201.1.0/24}
  paris: {networks: [192.168.1.0/24=10.202.1.0/24, 'fd00:2::/64']}
";

fn plan(line: &str, file: &str) -> Ran {
    crate::plan(line, &[], Some(file.as_bytes()))
}

/// The lines that are neither empty nor comments.
fn settings(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}
