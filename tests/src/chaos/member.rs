//! One end in a run, and the state to which it must return.

use std::ops::Deref;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::{Agent, Damage, End, Host, Netns, Signal, patience, wait_until};

/// Room for the allocator's pools. Only anonymous memory is counted: pages of the binary come and go with the page cache.
const MEMORY_SLACK_KIB: u64 = 4096;
/// Room for a scrape or a probe socket that is open at the moment of counting.
const DESCRIPTOR_SLACK: usize = 4;

/// An end or a gateway, its agent, and what they looked like before the first fault.
pub struct Member<'a, E = End> {
    pub end: &'a E,
    pub agent: Agent,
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
            edits: Damage::all(end).into_iter().filter(|damage| !matches!(damage, Damage::DeleteRoute(_))).collect(),
            redirections: Damage::redirections(end),
            table: end.twinat_table(),
            routes: fixed_routes(end),
            memory_kib: agent.memory_kib("RssAnon"),
            descriptors: agent.descriptors(),
            agent,
        }
    }

    /// Waits until the agent is ready, and the rules and routes are as at the start.
    pub fn wait_for_convergence(&self, what: &str) {
        let start = Instant::now();
        wait_until(&format!("{} to be ready after {what}", self.end.name()), || {
            let (table, routes) = (self.comparable_table(), fixed_routes(self.end));
            let is_restored = table == self.table && routes == self.routes;
            assert!(
                is_restored || start.elapsed() < patience(),
                "{} has not converged after {what}:\n{}\n{}",
                self.end.name(),
                difference(&self.table, &table),
                difference(&self.routes.join("\n"), &routes.join("\n"))
            );
            is_restored && self.agent.is_ready()
        });
    }

    /// A gateway gains the set `moved` and its rules when an alias is first withdrawn, and keeps them for good.
    fn comparable_table(&self) -> String {
        let table = self.end.twinat_table();
        if self.table.contains("@moved") {
            return table;
        }
        let blocks = table.split_inclusive("\n\t}\n").filter(|block| !block.starts_with("\tset moved {"));
        blocks.flat_map(|block| block.split_inclusive('\n')).filter(|line| !line.contains("@moved")).collect()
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

/// The lines that only one of the texts has.
fn difference(before: &str, after: &str) -> String {
    let only = |sign, one: &str, other: &str| {
        let lines = one.lines().filter(|line| !other.lines().any(|known| known == *line));
        lines.map(|line| format!("{sign}{line}")).collect::<Vec<_>>()
    };
    [only('-', before, after), only('+', after, before)].concat().join("\n")
}

pub fn while_frozen(send: impl Fn(Signal), work: impl FnOnce()) {
    send(Signal::SIGSTOP);
    work();
    send(Signal::SIGCONT);
}
