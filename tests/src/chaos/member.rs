//! One end in a run, and the state to which it must return.

use std::ops::Deref;
use std::thread::sleep;
use std::time::Duration;

use crate::{Agent, Capture, Damage, End, Host, Netns, Signal};

/// Room for the allocator's pools. Only anonymous memory is counted: pages of the binary come and go with the page cache.
const MEMORY_SLACK_KIB: u64 = 4096;
/// Room for a scrape or a probe socket that is open at the moment of counting.
const DESCRIPTOR_SLACK: usize = 4;

/// An end or a gateway, its agent, and what they looked like before the first fault.
pub struct Member<'a, E = End> {
    pub end: &'a E,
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

impl<'a, E: Deref<Target = Host>> Member<'a, E> {
    pub fn new(end: &'a E, agent: Agent) -> Self {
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

    /// The agent is frozen meanwhile. It would otherwise repair the table before most loads had sent a packet.
    pub fn damage_table(&self, damage: &Damage, locked: bool, pause: Duration) -> Damage {
        while_frozen(
            |signal| self.agent.signal(signal),
            || {
                let outcome = damage.inflict(self.end);
                // A flush passes over a locked table, and reports no error.
                let refused = locked && *damage != Damage::Nft("flush ruleset".into());
                assert_eq!(outcome.succeeded(), !refused, "{damage:?}: {outcome:?}");
                if !refused {
                    sleep(pause);
                }
            },
        );
        damage.clone()
    }

    /// Panics unless the agent has stayed flat. Returns its growth, in KiB and in descriptors.
    pub fn check_growth(&self, what: &str) -> (u64, usize) {
        let memory = self.agent.memory_kib("RssAnon").saturating_sub(self.memory_kib);
        let descriptors = self.descriptor_growth();
        let (flat, name) = (memory <= MEMORY_SLACK_KIB && descriptors <= DESCRIPTOR_SLACK, self.end.name());
        assert!(flat, "after {what}, {name} has grown by {memory} KiB and {descriptors} descriptors");
        (memory, descriptors)
    }

    /// A descriptor that is open only briefly is no leak, so this is the lowest of several counts.
    fn descriptor_growth(&self) -> usize {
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
fn fixed_routes(end: &Netns) -> Vec<String> {
    end.twinat_routes().into_iter().filter(|route| !route.contains(" via ")).collect()
}

pub fn while_frozen(send: impl Fn(Signal), work: impl FnOnce()) {
    send(Signal::SIGSTOP);
    work();
    send(Signal::SIGCONT);
}
