//! What an agent accepts as new settings, and what it warns of.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;
use tracing::warn;

use crate::config::{Key, specs};
use crate::input::BadInput;
use crate::intent::{Host, Intent};
use crate::profile::Config;

const MAX_MOVES_SHOWN: usize = 8;

pub(super) fn check(former: &Intent, new: &Intent) -> Result<(), BadInput> {
    let site = &former.local().name;
    let has_sites = former.mutual().is_some();
    if new.local().name == *site && new.mutual().is_some() == has_sites {
        return Ok(());
    }
    let fact =
        if has_sites { format!("site: this is the site {site}") } else { format!("side: this is the {site} end") };
    Err(BadInput::new(format!("{fact}; restart the agent to change that")))
}

/// Refuses settings that would cut the host off.
pub(super) fn check_host(host: &Host<'_>) -> Result<(), BadInput> {
    let faults = host.pool_faults();
    if faults.is_empty() { Ok(()) } else { Err(BadInput(faults)) }
}

pub(super) fn warn_of_changes(former: &Config, config: &Config) {
    let (old, new) = (&*former.intent, &*config.intent);
    for warning in new.description.warnings.iter().filter(|warning| !old.description.warnings.contains(warning)) {
        warn!("{warning}");
    }
    warn_of_moved_aliases(old, new);
    for tunnel in old.tunnels.iter().filter(|tunnel| new.mutual().is_some() && !new.tunnels.contains(tunnel)) {
        warn!("{tunnel} is no longer a tunnel, so nothing keeps its far end from this site's hosts; take it down");
    }
    if old.translates != new.translates {
        warn!("this change turns translation {}, so the other end must too", if new.translates { "on" } else { "off" });
    }
    let written =
        |config: &Config, key: Key| config.raw.entries().find(|&(of, _)| of == key).map(|(_, words)| words.to_vec());
    for key in specs().map(|spec| spec.key).filter(|key| key.is_process_wide()) {
        if written(former, key) != written(config, key) {
            warn!("the change of {key} takes effect at the next start");
        }
    }
}

fn warn_of_moved_aliases(old: &Intent, new: &Intent) {
    let old_aliases: BTreeMap<_, _> = aliases(old).collect();
    let mut moves = aliases(new).filter_map(|((class, real), alias)| {
        let was = old_aliases.get(&(class, real)).filter(|&&was| was != alias)?;
        Some(format!("{class} {real} from {was} to {alias}"))
    });
    let shown: Vec<_> = moves.by_ref().take(MAX_MOVES_SHOWN).collect();
    let count = shown.len() + moves.count();
    if count > 0 && new.mutual().is_some() {
        warn!(
            "this change moves {count} of the aliases ({}), so the other sites must change with it",
            shown.join(", ")
        );
    } else if count > 0 {
        warn!(
            "this change moves {count} of the aliases ({}), so the other end must change with it; \
             `twinat plan --pin` on the former settings prints pins that prevent that",
            shown.join(", ")
        );
    }
}

/// Each class and real range, with its alias.
fn aliases(intent: &Intent) -> impl Iterator<Item = ((&str, Ipv4Net), Ipv4Net)> {
    intent
        .classes()
        .flat_map(|class| class.mappings.iter().map(|mapping| ((class.name.as_str(), mapping.real), mapping.alias)))
}
