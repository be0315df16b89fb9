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

/// What `doctor -o json` said.
struct Diagnosis(Value);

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

impl Diagnosis {
    /// The exit status and the remedies must fit the checks.
    #[track_caller]
    fn of(outcome: Outcome) -> Self {
        let diagnosis = Diagnosis(serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}")));
        assert_eq!(outcome.code, Some(i32::from(!diagnosis.named("fail").is_empty())), "{outcome:?}");
        for check in diagnosis.checks() {
            assert_ne!(check["detail"], "", "{check}");
            assert_eq!(check["status"] == "ok", check["remedy"].as_str().is_none_or(str::is_empty), "{check}");
        }
        diagnosis
    }

    fn checks(&self) -> &[Value] {
        self.0["checks"].as_array().unwrap()
    }

    fn named(&self, status: &str) -> Vec<&str> {
        let checks = self.checks().iter().filter(|check| check["status"] == status);
        checks.map(|check| check["name"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn field(&self, name: &str, field: &str) -> &str {
        let check = self.checks().iter().find(|check| check["name"] == name);
        check.unwrap_or_else(|| panic!("no check {name} in {:#}", self.0))[field].as_str().unwrap_or_default()
    }

    /// The check has this status, and its evidence or remedy has these words.
    #[track_caller]
    fn assert(&self, name: &str, status: &str, words: &[&str]) -> &Self {
        let text = ["status", "detail", "remedy"].map(|field| self.field(name, field)).join("\n");
        let as_expected = self.field(name, "status") == status && words.iter().all(|word| text.contains(word));
        assert!(as_expected, "{name} should be {status} with {words:?}, and is {text}");
        self
    }

    /// This check fails, and no other but `canary`, which fails whenever the path is broken.
    #[track_caller]
    fn assert_only_failure(&self, name: &str, words: &[&str]) -> &Self {
        let mut failed = self.assert(name, "fail", words).named("fail");
        failed.retain(|&other| other != "canary" || name == "canary");
        assert_eq!(failed, [name], "{:#}", self.0);
        self
    }

    #[track_caller]
    fn assert_healthy(&self) -> &Self {
        assert_eq!(self.named("ok").len(), self.checks().len(), "{:#}", self.0);
        self
    }

    #[track_caller]
    fn assert_outcome(&self, outcome: &str, words: &[&str]) -> &Self {
        assert_eq!(self.0["target"]["outcome"], outcome, "{:#}", self.0);
        self.assert("target", if outcome == "connected" { "ok" } else { "fail" }, words)
    }

    /// Pastes the check's remedy into a shell.
    #[track_caller]
    fn apply_remedy(&self, name: &str, netns: &Netns) {
        netns.feed("sh -e", self.field(name, "remedy")).success();
    }
}
