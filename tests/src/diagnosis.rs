//! Reading the checks of `twinat doctor`.

use serde_json::Value;

use crate::{Netns, Outcome, wait_for};

/// The checks that repeat what the agent has seen of the path.
const FROM_THE_AGENT: [&str; 3] = ["peer", "paths", "sites"];

/// What `doctor -o json` said.
pub struct Diagnosis(pub Value);

impl Diagnosis {
    /// The exit status and the remedies must fit the checks.
    #[track_caller]
    pub fn of(outcome: Outcome) -> Self {
        let diagnosis = Diagnosis(serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}")));
        assert_eq!(outcome.code, Some(i32::from(!diagnosis.named("fail").is_empty())), "{outcome:?}");
        for check in diagnosis.checks() {
            assert_ne!(check["detail"], "", "{check}");
            assert_eq!(check["status"] == "ok", check["remedy"].as_str().is_none_or(str::is_empty), "{check}");
        }
        diagnosis
    }

    /// Asks after a fault has been cured. An agent that noticed the fault takes a probe or two to notice the cure, so
    /// this waits for the checks that rest on the agent's word. No other check gets a second chance.
    #[track_caller]
    pub fn after_a_cure(ask: impl Fn() -> Diagnosis) -> Self {
        wait_for("the agent to notice the cure", || {
            let diagnosis = ask();
            let is_behind =
                |check: &Value| check["status"] != "ok" && FROM_THE_AGENT.iter().any(|name| check["name"] == *name);
            match diagnosis.checks().iter().find(|check| is_behind(check)) {
                Some(check) => {
                    eprintln!("not yet: {check}");
                    None
                }
                None => Some(diagnosis),
            }
        })
    }

    /// Every check.
    pub fn checks(&self) -> &[Value] {
        self.0["checks"].as_array().unwrap()
    }

    /// The names of the checks that have this status.
    pub fn named(&self, status: &str) -> Vec<&str> {
        let checks = self.checks().iter().filter(|check| check["status"] == status);
        checks.map(|check| check["name"].as_str().unwrap()).collect()
    }

    /// One field of a check, which must exist.
    #[track_caller]
    pub fn field(&self, name: &str, field: &str) -> &str {
        let check = self.checks().iter().find(|check| check["name"] == name);
        check.unwrap_or_else(|| panic!("no check {name} in {:#}", self.0))[field].as_str().unwrap_or_default()
    }

    /// The check has this status, and its evidence or remedy has these words.
    #[track_caller]
    pub fn assert(&self, name: &str, status: &str, words: &[&str]) -> &Self {
        let text = ["status", "detail", "remedy"].map(|field| self.field(name, field)).join("\n");
        let as_expected = self.field(name, "status") == status && words.iter().all(|word| text.contains(word));
        assert!(as_expected, "{name} should be {status} with {words:?}, and is {text}");
        self
    }

    /// This check fails, and no other but those that fail whenever the path is broken, or has been for a while.
    #[track_caller]
    pub fn assert_only_failure(&self, name: &str, words: &[&str]) -> &Self {
        let mut failed = self.assert(name, "fail", words).named("fail");
        let has_noticed = |check| check == "peer" && self.field(check, "detail").contains("end unreachable since");
        failed.retain(|&other| other == name || !(["canary", "sites"].contains(&other) || has_noticed(other)));
        assert_eq!(failed, [name], "{:#}", self.0);
        self
    }

    /// No check fails or warns.
    #[track_caller]
    pub fn assert_healthy(&self) -> &Self {
        assert_eq!(self.named("ok").len(), self.checks().len(), "{:#}", self.0);
        self
    }

    /// `--target` has this outcome, and its check has these words.
    #[track_caller]
    pub fn assert_outcome(&self, outcome: &str, words: &[&str]) -> &Self {
        assert_eq!(self.0["target"]["outcome"], outcome, "{:#}", self.0);
        self.assert("target", if outcome == "connected" { "ok" } else { "fail" }, words)
    }

    /// Pastes the check's remedy into a shell.
    #[track_caller]
    pub fn apply_remedy(&self, name: &str, netns: &Netns) {
        netns.feed("sh -e", self.field(name, "remedy")).success();
    }
}
