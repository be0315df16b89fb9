//! The rules that are measured, and the agents that install them.

use std::path::PathBuf;

use crate::forwarding::start_agent;
use twinat_lab::{Agent, AgentBuilder, Iptables, Netns, Networks, Settings, Side, Vpn2};

#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    Twinat(Variant),
    Vpn2(Iptables),
    None,
}

impl Rules {
    /// Installs the rules, and the routes into `tun0`. Returns the agent, if the rules have one.
    pub fn install(self, netns: &Netns, side: Side, networks: &Networks) -> Option<Agent> {
        let vpn2 = Vpn2::new(side, networks);
        match self {
            Rules::Twinat(variant) => return Some(variant.start(netns, side, networks)),
            Rules::Vpn2(iptables) => vpn2.install_rules(netns, iptables),
            Rules::None => {}
        }
        vpn2.install_routes(netns);
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    /// The present binary, which locks its table and has a fast path where the kernel can.
    Default,
    /// The same with `fast-path: off`.
    SlowPath,
    /// The same with `fast-path: off` and `lock-table: guard`.
    Guard,
    /// The binary that `LAB_RELEASED` names.
    Released,
}

impl Variant {
    fn start(self, netns: &Netns, side: Side, networks: &Networks) -> Agent {
        let builder = AgentBuilder::new(netns, Settings::default().set("side", side.name()).networks(networks));
        let builder = match self {
            Variant::Default => builder,
            Variant::SlowPath => builder.set("fast-path", "off"),
            Variant::Guard => builder.set("fast-path", "off").set("lock-table", "guard"),
            Variant::Released => builder.binary(&released_binary()),
        };
        start_agent(builder, netns)
    }
}

fn released_binary() -> PathBuf {
    std::env::var_os("LAB_RELEASED").expect("set LAB_RELEASED to the path that scripts/build-release prints").into()
}
