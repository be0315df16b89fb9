//! Plans of named sites: chosen cases, and seeded random requests against a model that goes address by address.

mod faults;
mod limits;
mod model;
mod properties;
mod random;

use nat_core::{AllowRule, SiteRequest, SitesRequest};

/// Each site with its networks, separated by spaces. Nothing is allowed.
fn request(sites: &[(&str, &str)]) -> SitesRequest {
    let sites = sites.iter().map(|(name, networks)| (name.parse().unwrap(), site(networks)));
    SitesRequest { hub: None, sites: sites.collect(), allow: Some(Vec::new()) }
}

fn site(networks: &str) -> SiteRequest {
    SiteRequest { networks: parsed(networks), ..SiteRequest::default() }
}

fn rule(from: &str, to: &str, ports: &str) -> AllowRule {
    AllowRule { from: parsed(from), to: parsed(to), ports: parsed(ports) }
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Debug>>(words: &str) -> Vec<T> {
    words.split_whitespace().map(|word| word.parse().unwrap()).collect()
}
