//! Takes the samples of several contenders in turn.

use crate::{Figure, Row, Target, Unit};

/// One piece of work and its contenders. Each is a closure that does the work once and returns its figure.
pub struct Comparison<'a> {
    work: String,
    unit: Unit,
    target: Target,
    rounds: usize,
    contenders: Vec<Contender<'a>>,
}

struct Contender<'a> {
    name: String,
    role: Role,
    sample: Box<dyn FnMut() -> f64 + 'a>,
    samples: Vec<f64>,
}

#[derive(PartialEq)]
enum Role {
    Ours,
    Baseline,
    Reference,
}

impl<'a> Comparison<'a> {
    pub fn new(work: impl Into<String>, unit: Unit, target: Target) -> Self {
        Comparison { work: work.into(), unit, target, rounds: 21, contenders: Vec::new() }
    }

    /// How many samples each contender gives, after one that only warms up. 21 by default.
    pub fn rounds(self, rounds: usize) -> Self {
        Comparison { rounds, ..self }
    }

    pub fn ours(self, name: impl Into<String>, sample: impl FnMut() -> f64 + 'a) -> Self {
        self.with(Role::Ours, name.into(), Box::new(sample))
    }

    /// The target is judged against the best baseline.
    pub fn baseline(self, name: impl Into<String>, sample: impl FnMut() -> f64 + 'a) -> Self {
        self.with(Role::Baseline, name.into(), Box::new(sample))
    }

    /// A floor or ceiling that is shown for scale only.
    pub fn reference(self, name: impl Into<String>, sample: impl FnMut() -> f64 + 'a) -> Self {
        self.with(Role::Reference, name.into(), Box::new(sample))
    }

    /// Takes all samples.
    ///
    /// # Panics
    ///
    /// If [`ours`](Self::ours) was not given.
    pub fn run(mut self) -> Row {
        let count = self.contenders.len();
        for round in 0..=self.rounds {
            // Each round starts with another contender, so that none always goes first.
            for turn in 0..count {
                let contender = &mut self.contenders[(round + turn) % count];
                let sample = (contender.sample)();
                // Round 0 only warms up.
                if round > 0 {
                    contender.samples.push(sample);
                }
            }
        }
        let figures = |role: Role| {
            let chosen = self.contenders.iter().filter(|contender| contender.role == role);
            chosen.map(|contender| Figure::of(&contender.name, contender.samples.clone())).collect::<Vec<_>>()
        };
        Row {
            ours: figures(Role::Ours).pop().expect("a comparison needs `ours`"),
            baselines: figures(Role::Baseline),
            references: figures(Role::Reference),
            work: self.work,
            unit: self.unit,
            target: self.target,
        }
    }

    fn with(mut self, role: Role, name: String, sample: Box<dyn FnMut() -> f64 + 'a>) -> Self {
        self.contenders.push(Contender { name, role, sample, samples: Vec::new() });
        self
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn contenders_take_turns_and_the_first_round_does_not_count() {
        let order = RefCell::new(String::new());
        let turn = |name| {
            order.borrow_mut().push(name);
            order.borrow().len() as f64
        };
        let comparison = Comparison::new("work", Unit::cost("ns"), Target::None).rounds(2);
        let row = comparison.ours("a", || turn('a')).baseline("b", || turn('b')).run();
        assert_eq!(*order.borrow(), "abbaab");
        assert_eq!((row.ours.median, row.baselines[0].median), (4.5, 4.5));
    }
}
