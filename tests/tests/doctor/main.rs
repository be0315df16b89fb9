//! `twinat doctor`: each test plants one fault, and doctor names it.

mod bundle;
mod checks;
mod evidence;
mod firewall;
mod foreign_nat;
mod forwarded;
mod healthy;
mod manual;
mod random;
mod routing;
mod target;

use serde_json::Value;
use twinat_lab::*;

const NODE: &str = "10.250.9.1";
const TARGET: &str = "10.250.9.1:7000";

/// Asks with no settings, so that they come from the agent.
#[track_caller]
fn doctor(netns: &Netns, args: &[&str]) -> Diagnosis {
    Diagnosis::of(netns.twinat(["doctor", "-o", "json"].iter().chain(args)))
}

/// Asks with the settings of an agent that need not run.
#[track_caller]
fn doctor_with(agent: &AgentBuilder, args: &[&str]) -> Diagnosis {
    Diagnosis::of(agent.run(&[&["doctor", "-o", "json"], args].concat()))
}

/// A lab in which each agent has heard the other. A busy machine must not make a path look down.
fn healthy(builder: LabBuilder) -> (Lab, Agents) {
    let lab = builder.build();
    let agents = lab.start_agents_with(|agent| agent.set("path-misses", 20));
    agents.seeds.iter().chain(&agents.shoots).for_each(|agent| agent.wait_for_peer("agree"));
    agents.seeds.iter().for_each(Agent::wait_for_canaries);
    (lab, agents)
}
