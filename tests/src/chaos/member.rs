//! One end in a run, and the state to which it must return.

use std::thread::sleep;
use std::time::Duration;

use crate::{Agent, Capture, Damage, End};

/// An end, its agent, and what they looked like before the first fault.
pub struct Member<'a> {
    pub end: &'a End,
    pub agent: Agent,
    pub capture: Capture,
    /// The possible edits to its table, and those among them that point an element at another range.
    pub edits: Vec<Damage>,
    pub redirections: Vec<Damage>,
    table: String,
    routes: Vec<String>,
    memory_kib: u64,
    descriptors: usize,
}

impl<'a> Member<'a> {
    pub fn new(end: &'a End, agent: Agent) -> Self {
        agent.wait_for_peer("agree");
        Self {
            end,
            capture: end.capture(),
            edits: Damage::all(end).into_iter().filter(|damage| !matches!(damage, Damage::DeleteRoute(_))).collect(),
            redirections: Damage::redirections(end),
            table: end.twinat_table(),
            routes: fixed_routes(end),
            memory_kib: agent.memory_kib("RssAnon"),
            descriptors: agent.descriptors(),
            agent,
        }
    }

    pub fn has_converged(&self) -> bool {
        self.agent.is_ready() && self.end.twinat_table() == self.table && fixed_routes(self.end) == self.routes
    }

    pub fn memory_growth_kib(&self) -> u64 {
        self.agent.memory_kib("RssAnon").saturating_sub(self.memory_kib)
    }

    /// A descriptor that is open only briefly is no leak, so this is the lowest of several counts.
    pub fn descriptor_growth(&self) -> usize {
        let mut lowest = usize::MAX;
        for _ in 0..5 {
            lowest = lowest.min(self.agent.descriptors().saturating_sub(self.descriptors));
            if lowest == 0 {
                break;
            }
            sleep(Duration::from_millis(5));
        }
        lowest
    }
}

/// In HA the routes through a next hop follow the choice of path, and so are left out.
fn fixed_routes(end: &End) -> Vec<String> {
    end.twinat_routes().into_iter().filter(|route| !route.contains(" via ")).collect()
}
