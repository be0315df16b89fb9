//! Collects rules into a table.

use std::collections::BTreeMap;

use twinat_netlink::nft::{
    Chain, DevicePattern, Field, Rule, SampleSet, Set, SetName, Step, Table, TcpFlags, WordTest,
};

use super::drops::sample_sets;
use super::inputs::RuleInputs;
use super::names::{Answer, ChainId, counter_name, table_name};
use super::sets::SetId;
use crate::intent::{AddressSet, Intent};
use crate::status::DropReason;

pub(super) const TCP: u8 = nix::libc::IPPROTO_TCP as u8;

pub(super) struct Builder<'a> {
    pub intent: &'a Intent,
    pub inputs: &'a RuleInputs,
    /// In the order in which they were first used.
    chains: Vec<(ChainId, Vec<Rule>)>,
    /// The chains and sets that have no id, because the plan decides how many there are.
    pub generated_chains: Vec<Chain>,
    pub generated_sets: Vec<Set>,
}

impl<'a> Builder<'a> {
    pub fn new(intent: &'a Intent, inputs: &'a RuleInputs) -> Self {
        Builder { intent, inputs, chains: Vec::new(), generated_chains: Vec::new(), generated_sets: Vec::new() }
    }

    /// Makes the chain exist, even if it gets no rules.
    pub fn chain(&mut self, id: ChainId) -> &mut Vec<Rule> {
        let index = self.chains.iter().position(|&(other, _)| other == id).unwrap_or_else(|| {
            self.chains.push((id, Vec::new()));
            self.chains.len() - 1
        });
        &mut self.chains[index].1
    }

    pub fn add(&mut self, chain: ChainId, steps: impl IntoIterator<Item = Step>) {
        self.chain(chain).push(Rule(steps.into_iter().collect()));
    }

    /// Adds one rule for each tunnel device. It starts with `test` of that device.
    pub fn add_per_tunnel<const N: usize>(&mut self, chain: ChainId, test: fn(DevicePattern) -> Step, then: [Step; N]) {
        for tunnel in &self.intent.tunnels {
            self.add(chain, [test(tunnel.clone())].into_iter().chain(then.clone()));
        }
    }

    /// Adds one rule for each interval of `addresses`. The default pools adjoin, so they need only one.
    pub fn add_within<const N: usize>(&mut self, chain: ChainId, field: Field, addresses: AddressSet, then: [Step; N]) {
        for interval in addresses {
            self.add(chain, [Step::Within(field, interval)].into_iter().chain(then.clone()));
        }
    }

    pub fn finish(mut self) -> Table {
        let intent = self.intent;
        let sample_sets = self.add_chains_for_drops();
        let mut unused: BTreeMap<SetName, SetId> = SetId::all(intent).map(|set| (set.name(intent), set)).collect();
        let mut sets = self.generated_sets;
        let mut port_sets = Vec::new();
        for step in self.chains.iter().flat_map(|(_, rules)| rules).flat_map(|rule| &rule.0) {
            if let Step::InSet(_, _, name) | Step::Translate(_, name) = step
                && let Some(set) = unused.remove(name)
            {
                sets.push(set.build(intent, self.inputs));
            }
            if let Step::AddSourcePort(name) = step
                && !port_sets.contains(name)
            {
                port_sets.push(name.clone());
            }
        }
        // A caller keeps this set while it is empty and no rule needs it, so that `nft list set` always shows the refusals.
        if intent.is_outbound() && intent.translates {
            let refusals = unused.remove(&SetId::Mismatched.name(intent));
            sets.extend(refusals.map(|set| set.build(intent, self.inputs)));
        }
        let chains = self.chains.into_iter().map(|(id, rules)| Chain { name: id.name(), hook: id.hook(), rules });
        // A table has all counters that it may ever need, so that none starts again from zero when the Intent changes.
        let reasons =
            DropReason::ALL.into_iter().filter(|&reason| reason != DropReason::NotAllowed || intent.mutual().is_some());
        Table {
            name: table_name(),
            counters: reasons.map(counter_name).collect(),
            sets,
            port_sets,
            sample_sets,
            chains: chains.chain(self.generated_chains).collect(),
        }
    }

    /// Adds the chains that the rules go to in order to drop a packet, and returns the sets that those fill.
    fn add_chains_for_drops(&mut self) -> Vec<SampleSet> {
        let mut sets = Vec::new();
        for reason in DropReason::ALL {
            for answer in [Answer::Nothing, Answer::Reset, Answer::Prohibit] {
                let chain = ChainId::Dropped(reason, answer);
                let step = goto(chain);
                if !self.chains.iter().flat_map(|(_, rules)| rules).any(|rule| rule.0.contains(&step)) {
                    continue;
                }
                for (set, addresses) in sample_sets(reason) {
                    self.add(chain, [Step::Record(addresses, set.name.clone())]);
                    sets.extend(Some(set).filter(|set| !sets.contains(set)));
                }
                let is_tcp = (answer == Answer::Reset).then_some(Step::Protocol(TCP));
                self.add(chain, is_tcp.into_iter().chain([count(reason), answer.verdict()]));
            }
        }
        sets
    }
}

pub(super) fn goto(chain: ChainId) -> Step {
    Step::Goto(chain.name())
}

pub(super) fn jump(chain: ChainId) -> Step {
    Step::Jump(chain.name())
}

pub(super) fn drop_as(reason: DropReason) -> Step {
    goto(ChainId::Dropped(reason, Answer::Nothing))
}

/// Drops a TCP segment, and answers with a reset.
pub(super) fn reset_as(reason: DropReason) -> Step {
    goto(ChainId::Dropped(reason, Answer::Reset))
}

/// Drops, and answers with ICMP "administratively prohibited".
pub(super) fn prohibit_as(reason: DropReason) -> Step {
    goto(ChainId::Dropped(reason, Answer::Prohibit))
}

pub(super) fn count(reason: DropReason) -> Step {
    Step::Count(counter_name(reason))
}

pub(super) fn in_set(intent: &Intent, field: Field, set: SetId) -> Step {
    Step::InSet(field, set.kind().key_version(), set.name(intent))
}

pub(super) fn translate(intent: &Intent, field: Field, map: SetId) -> Step {
    Step::Translate(field, map.name(intent))
}

/// Tests for TCP flags that few packets have. A cheap test comes first, and spares most packets the exact one.
pub(super) fn rare_flags(flags: TcpFlags) -> impl Iterator<Item = Step> {
    [Step::Word(WordTest::for_flags(flags)), Step::Tcp(flags)].into_iter()
}
