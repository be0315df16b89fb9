//! Never the wrong host, and no harm to what worked: under damage, lost state, changing plans and floods.

mod closed_sockets;
mod floods;
mod forwarding;
mod guard;
mod lost_flows;
mod ports;
mod seed_flows;
mod sources;
mod swapped_ranges;

use twinat_lab::*;

/// Two node ranges of one size. Their order decides which of them gets the alias 242.0.0.0/24.
const NODES: &str = "10.250.8.0/24,10.251.0.0/24";
const SWAPPED_NODES: &str = "10.251.0.0/24,10.250.8.0/24";

/// `networks`, with [`NODES`] as the shoot's node ranges.
fn with_two_node_ranges(networks: Networks) -> Networks {
    Networks { shoot_nodes: NODES.split(',').map(net).collect(), ..networks }
}

/// The two ways in which new settings reach an end.
#[derive(Debug, Clone, Copy)]
enum Update {
    Reload,
    Restart,
}

impl Update {
    const BOTH: [Self; 2] = [Self::Reload, Self::Restart];

    /// Changes one setting of the `agent` at `end`, and waits until it is in force.
    fn set(self, end: &End, agent: &mut Agent, key: &str, value: &str) {
        match self {
            Self::Reload => agent.reconfigure(|settings| settings.set(key, value)),
            Self::Restart => {
                agent.stop(Signal::SIGTERM);
                *agent = AgentBuilder::new(end, agent.settings().set(key, value)).config_file().start();
            }
        }
    }
}

/// The connections that `netns` tracks with this port at either side.
fn tracked(netns: &Netns, port: u16) -> Vec<String> {
    netns.conntrack().into_iter().filter(|entry| entry.contains(&format!("port={port} "))).collect()
}
