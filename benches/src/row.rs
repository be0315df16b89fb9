//! A measured result, and whether it meets its target.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The most that [`Target::NotSlower`] excuses as noise, as a share of the baseline's speed.
const MAX_NOISE: f64 = 0.05;

/// One piece of work, as done by twinat and by others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub work: String,
    pub unit: Unit,
    pub target: Target,
    pub ours: Figure,
    /// The target is judged against the best of these.
    pub baselines: Vec<Figure>,
    /// Shown for scale only.
    pub references: Vec<Figure>,
}

/// The samples of one contender, summarised.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub median: f64,
    /// Half the distance between the quartiles, as a share of the median. A single sample has none.
    pub spread: Option<f64>,
    /// In the order of the rounds.
    samples: Vec<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unit {
    name: String,
    more_is_better: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Target {
    /// At least this many times as fast as the best baseline.
    Speedup(f64),
    /// At most this many times the cost of the best baseline.
    Cost(f64),
    /// Slower than the best baseline by at most the sum of both spreads. This is for contenders that are so close that
    /// noise decides which one wins.
    NotSlower,
    /// At most this many times the cost of the baseline, which is twinat itself on a smaller input.
    Growth(f64),
    /// At most this figure, in the row's unit.
    Limit(f64),
    /// The figure is only reported.
    None,
}

impl Row {
    /// A figure with no baseline, and the `details` to show beside it.
    pub fn alone(work: impl Into<String>, unit: Unit, target: Target, ours: Figure, details: Vec<Figure>) -> Row {
        Row { work: work.into(), unit, target, ours, baselines: Vec::new(), references: details }
    }

    fn best_baseline(&self) -> Option<&Figure> {
        self.baselines.iter().min_by(|a, b| self.speedup_over(a).total_cmp(&self.speedup_over(b)))
    }

    /// How many times as fast as the best baseline twinat is.
    pub(crate) fn speedup(&self) -> Option<f64> {
        self.best_baseline().map(|best| self.speedup_over(best))
    }

    /// Whether the target is met. `None` if there is no target.
    pub fn met(&self) -> Option<bool> {
        match self.target {
            Target::Limit(most) => Some(self.ours.median <= most),
            _ => self.needed_speedup().map(|least| self.speedup().is_some_and(|speedup| speedup >= least)),
        }
    }

    /// The speedup that meets the target, if that is a ratio.
    pub(crate) fn needed_speedup(&self) -> Option<f64> {
        match self.target {
            Target::Speedup(least) => Some(least),
            Target::Cost(most) | Target::Growth(most) => Some(1.0 / most),
            Target::NotSlower => {
                let spreads = self.best_baseline().into_iter().chain([&self.ours]).filter_map(|figure| figure.spread);
                Some(1.0 - spreads.sum::<f64>().min(MAX_NOISE))
            }
            Target::Limit(_) | Target::None => None,
        }
    }

    /// The cells of this row under [`Row::HEADER`].
    pub fn cells(&self) -> [String; 6] {
        let figure = |figure: &Figure| {
            let spread = figure.spread.map(|spread| format!(" ±{:.0}%", spread * 100.0));
            format!("{} {}{}", three_digits(figure.median), self.unit.name, spread.unwrap_or_default())
        };
        let note = if self.baselines.is_empty() { "" } else { " (for scale)" };
        let baselines = self.baselines.iter().map(|other| format!("{}: {}", other.name, figure(other)));
        let references = self.references.iter().map(|other| format!("{}{note}: {}", other.name, figure(other)));
        let others: Vec<_> = baselines.chain(references).collect();
        let ratio = match (self.target, self.speedup()) {
            (_, None) => String::new(),
            (Target::Cost(_) | Target::Growth(_), Some(speedup)) => {
                format!("{}x the cost", three_digits(1.0 / speedup))
            }
            (_, Some(speedup)) => format!("{}x as fast", three_digits(speedup)),
        };
        let target = match self.target {
            Target::Speedup(least) => format!("at least {least}x"),
            Target::Cost(most) | Target::Growth(most) => format!("at most {}x", (most * 100.0).round() / 100.0),
            Target::NotSlower => "not slower, within the spread".into(),
            Target::Limit(most) => format!("at most {most} {}", self.unit.name),
            Target::None => "none".into(),
        };
        let verdict = self.met().map_or("", |met| if met { "met" } else { "missed" });
        let ours = format!("{}: {}", self.ours.name, figure(&self.ours));
        [self.work.clone(), ours, others.join("; "), ratio, target, verdict.into()]
    }

    pub const HEADER: [&str; 6] = ["Work", "Measured", "Beside it", "Against the best", "Target", "Result"];

    /// Compares the two samples of each round, and takes the median of those ratios. That is steadier than the ratio of
    /// the medians, because a machine's speed drifts far more between rounds than within one.
    fn speedup_over(&self, baseline: &Figure) -> f64 {
        let ratio = |(ours, theirs): (&f64, &f64)| if self.unit.more_is_better { ours / theirs } else { theirs / ours };
        Figure::of("ratio", self.ours.samples.iter().zip(&baseline.samples).map(ratio).collect()).median
    }
}

impl Figure {
    /// # Panics
    ///
    /// If there are no samples.
    pub fn of(name: impl Into<String>, samples: Vec<f64>) -> Figure {
        let mut sorted = samples.clone();
        sorted.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let place = share * (samples.len() - 1) as f64;
            let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        let median = quantile(0.5);
        let spread = if median == 0.0 { 0.0 } else { (quantile(0.75) - quantile(0.25)) / 2.0 / median };
        Figure { name: name.into(), median, spread: (samples.len() > 1).then_some(spread), samples }
    }

    /// The largest of the samples.
    pub fn worst(name: impl Into<String>, samples: impl IntoIterator<Item = f64>) -> Figure {
        let largest = samples.into_iter().reduce(f64::max).expect("there is a sample");
        Figure::of(name, vec![largest])
    }
}

impl Unit {
    /// Less is better: `ns`, `ms`, `MiB`.
    pub fn cost(name: &str) -> Unit {
        Unit { name: name.into(), more_is_better: false }
    }

    /// More is better: `Mbit/s`, `connections/s`.
    pub fn rate(name: &str) -> Unit {
        Unit { name: name.into(), more_is_better: true }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [work, ours, others, ratio, target, verdict] = self.cells();
        write!(f, "{work}\n    {ours}")?;
        for other in others.split("; ").filter(|other| !other.is_empty()) {
            write!(f, "\n    {other}")?;
        }
        let mut summary = Vec::new();
        if !ratio.is_empty() {
            summary.push(ratio);
        }
        if self.met().is_some() {
            summary.push(format!("target {target}: {verdict}"));
        }
        if summary.is_empty() { Ok(()) } else { write!(f, "\n    => {}", summary.join(", ")) }
    }
}

/// Formats a number with three significant digits, but at most four decimals.
pub(crate) fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(unit: Unit, target: Target, ours: f64, baselines: &[f64]) -> Row {
        let figure = |&value: &f64| Figure::of("x", vec![value]);
        let baselines = baselines.iter().map(figure).collect();
        Row { work: "work".into(), unit, target, ours: figure(&ours), baselines, references: vec![figure(&0.1)] }
    }

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let figure = Figure::of("x", vec![11.0, 900.0, 10.0, 8.0, 9.0]);
        assert_eq!((figure.median, figure.spread), (10.0, Some(0.1)));
    }

    #[test]
    fn a_lead_within_the_spread_is_no_lead() {
        let met = |ours: f64| {
            let mut row = row(Unit::rate("/s"), Target::NotSlower, ours, &[]);
            row.ours = Figure::of("ours", vec![ours; 3]);
            row.baselines.push(Figure::of("x", vec![96.0, 100.0, 104.0]));
            row.met()
        };
        assert_eq!((met(99.0), met(97.0)), (Some(true), Some(false)));
    }

    #[test]
    fn a_machine_that_slows_down_in_the_middle_of_a_round_moves_no_ratio() {
        let mut row = row(Unit::cost("ns"), Target::None, 0.0, &[]);
        row.ours = Figure::of("ours", vec![10.0, 10.0, 10.0, 30.0, 30.0]);
        row.baselines.push(Figure::of("x", vec![20.0, 20.0, 60.0, 60.0, 60.0]));
        assert_eq!(row.speedup(), Some(2.0));
    }

    #[test]
    fn targets_are_judged_against_the_best_baseline() {
        let cost = |target, ours| row(Unit::cost("ns"), target, ours, &[40.0, 10.0]).met();
        assert_eq!(cost(Target::Speedup(2.0), 5.0), Some(true));
        assert_eq!(cost(Target::Speedup(2.0), 6.0), Some(false));
        assert_eq!(cost(Target::Cost(1.1), 10.5), Some(true));
        assert_eq!(cost(Target::Cost(1.1), 12.0), Some(false));
        assert_eq!(cost(Target::Limit(7.0), 8.0), Some(false));
        assert_eq!(cost(Target::None, 8.0), None);

        let rate = |ours| row(Unit::rate("/s"), Target::Speedup(1.0), ours, &[40.0, 10.0]).met();
        assert_eq!((rate(41.0), rate(39.0)), (Some(true), Some(false)));
        assert_eq!(row(Unit::cost("ns"), Target::Speedup(1.0), 1.0, &[]).met(), Some(false));
    }
}
