//! The sites of the benchmark, and their config file.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;

/// The real network of every site.
pub const LAN: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 1, 0), 24);
pub const HUB_ALIAS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 200, 1, 0), 24);
pub const CUSTOMER_ALIASES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 64, 0, 0), 12);

pub struct Customer {
    pub name: String,
    pub alias: Ipv4Net,
    /// All that it may dial, as a real address at the hub.
    pub server: SocketAddrV4,
}

/// All sites but the hub. No two aliases are adjacent and no two ports alike, so no rules can be merged.
pub fn customers(sites: u16) -> Vec<Customer> {
    let aliases = CUSTOMER_ALIASES.subnets(24).expect("a valid length").step_by(2);
    let customer = |(number, alias): (u16, _)| {
        let host = LAN.network() | Ipv4Addr::from_bits(u32::from(10 + number % 200));
        Customer { name: format!("customer-{number}"), alias, server: SocketAddrV4::new(host, 8000 + number) }
    };
    (1..sites).zip(aliases).map(customer).collect()
}

pub fn config_file(customers: &[Customer]) -> String {
    let mut sites = format!("  noc: {{networks: [{LAN}={HUB_ALIAS}]}}\n");
    let mut rules = String::new();
    for Customer { name, alias, server } in customers {
        _ = writeln!(sites, "  {name}: {{networks: [{LAN}={alias}]}}");
        _ = writeln!(rules, "  - {{from: {name}, to: \"noc:{}\", ports: [tcp/{}]}}", server.ip(), server.port());
    }
    format!("site: noc\nhub: noc\nsites:\n{sites}allow:\n{rules}")
}
