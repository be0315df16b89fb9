//! The part of `twinat status` that shows the other sites.

use std::cmp::Reverse;

use bytesize::ByteSize;

use crate::cli::output;
use crate::doctor::Grade;
use crate::status::{NetworkReport, ReachabilityState, SiteReport, Status};
use crate::text::{ago, escape, few, timestamp};

/// A site's state in a word. The worst comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    Mismatch,
    Lost,
    NeverHeard,
    Reachable,
    NoAgent,
}

/// How many sites are in each state, what is wrong with the first `most` that are troubled, and what is refused.
pub fn summary(status: &Status, most: usize) -> Vec<(Grade, String)> {
    let sites = worst_first(&status.sites);
    let Some(&worst) = sites.first() else {
        return vec![(Grade::Warn, "none: no rule of allow joins this site with another".into())];
    };
    let groups = sites.chunk_by(|a, b| Condition::of(a) == Condition::of(b));
    let counts: Vec<_> = groups.map(|group| format!("{} {}", group.len(), Condition::of(group[0]).name())).collect();
    let mut lines = vec![(Condition::of(worst).grade(), counts.join(", "))];
    for site in sites.iter().filter(|site| site.is_troubled()).take(most) {
        lines.push((Grade::Fail, format!("{}: {}", site.name, site.detail)));
    }
    if !status.peer.refused.is_empty() {
        let grade = if worst.mismatch { Grade::Fail } else { Grade::Warn };
        lines.push((grade, format!("new connections are refused to and from {}", few(&status.peer.refused))));
    }
    lines
}

/// A row for each site. If there are more than `most`, the troubled ones come first, and then the busiest.
pub fn table(sites: &[SiteReport], most: usize) -> String {
    let listed = if sites.len() > most { worst_first(sites) } else { sites.iter().collect() };
    let rows = listed.into_iter().take(most).map(|site| {
        let since = site.since.map_or("-".into(), |since| format!("{} ({})", timestamp(since), ago(since)));
        let (received, sent) = (ByteSize(site.received_bytes).to_string(), ByteSize(site.sent_bytes).to_string());
        // The summary has the details of the troubled ones, which are long.
        let detail = if site.is_troubled() { "see above" } else { &site.detail };
        let (state, networks) = (Condition::of(site).name().into(), networks(&site.networks, most));
        [escape(&site.name).into(), state, since, received, sent, networks, escape(detail).into()]
    });
    let table = output::table(["SITE", "STATE", "SINCE", "IN", "OUT", "NETWORKS", "DETAIL"], rows);
    match sites.len().saturating_sub(most) {
        0 => table,
        more => format!("{table}\nand {more} more; --all lists them"),
    }
}

/// Only the first few, unless `most` sets no limit.
pub fn networks(networks: &[NetworkReport], most: usize) -> String {
    match most {
        usize::MAX => networks.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
        _ => few(networks),
    }
}

fn worst_first(sites: &[SiteReport]) -> Vec<&SiteReport> {
    let mut sites: Vec<_> = sites.iter().collect();
    sites.sort_by_key(|site| (Condition::of(site), Reverse(site.received_bytes.saturating_add(site.sent_bytes))));
    sites
}

impl Condition {
    fn of(site: &SiteReport) -> Self {
        match site.state {
            _ if site.mismatch => Condition::Mismatch,
            ReachabilityState::Lost => Condition::Lost,
            ReachabilityState::Reachable => Condition::Reachable,
            ReachabilityState::NeverHeard if site.has_agent => Condition::NeverHeard,
            ReachabilityState::NeverHeard => Condition::NoAgent,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Condition::Mismatch => "mismatch",
            Condition::Lost => "lost",
            Condition::NeverHeard => "never-heard",
            Condition::Reachable => "reachable",
            Condition::NoAgent => "no-agent",
        }
    }

    fn grade(self) -> Grade {
        match self {
            Condition::Mismatch | Condition::Lost => Grade::Fail,
            Condition::NeverHeard => Grade::Warn,
            Condition::Reachable | Condition::NoAgent => Grade::Ok,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_begins_with_the_troubled_sites_and_escapes_their_text() {
        let mut sites: Vec<_> = (0..30)
            .map(|number| SiteReport {
                name: format!("site{number:02}"),
                state: ReachabilityState::Reachable,
                since: Some(0.0),
                detail: "red\x1b[31m".into(),
                has_agent: true,
                mismatch: false,
                networks: Vec::new(),
                received_bytes: number,
                sent_bytes: 0,
            })
            .collect();
        (sites[20].state, sites[25].mismatch) = (ReachabilityState::Lost, true);
        let first_words = |most| -> Vec<String> {
            table(&sites, most).lines().skip(1).map(|line| line.split(' ').next().unwrap().into()).collect()
        };
        assert_eq!(first_words(3), ["site25", "site20", "site29", "and"]);
        assert_eq!(first_words(usize::MAX), sites.iter().map(|site| site.name.clone()).collect::<Vec<_>>());
        assert!(table(&sites, 3).ends_with("and 27 more; --all lists them") && !table(&sites, 3).contains('\x1b'));
    }
}
