//! What a running agent accepts as new settings, and what it warns of.

use std::collections::BTreeMap;

use tracing::warn;

use super::Config;
use crate::config::{Key, Settings, specs};
use crate::input::BadInput;

const MAX_MOVES_SHOWN: usize = 8;

pub(super) fn admit(former: &Settings, config: Config) -> Result<Config, BadInput> {
    match config.settings.side == former.side {
        true => Ok(config),
        false => Err(BadInput::new(format!("side: this is the {} end; restart the agent to change that", former.side))),
    }
}

pub(super) fn warn_of_changes(former: &Config, config: &Config) {
    let (old, new) = (&former.settings.plan, &config.settings.plan);
    new.warnings().iter().filter(|warning| !old.warnings().contains(warning)).for_each(|warning| warn!("{warning}"));

    let aliases: BTreeMap<_, _> = old.mappings().iter().map(|m| ((m.class, m.real), m.alias)).collect();
    let moves = new.mappings().iter().filter_map(|m| {
        let was = aliases.get(&(m.class, m.real)).filter(|&&was| was != m.alias)?;
        Some(format!("{} {} from {was} to {}", m.class, m.real, m.alias))
    });
    let (count, shown) = (moves.clone().count(), moves.take(MAX_MOVES_SHOWN).collect::<Vec<_>>().join(", "));
    if count > 0 {
        warn!(
            "this change moves {count} of the aliases ({shown}), so the other end must change with it; \
             `twinat plan --pin` on the former settings prints pins that prevent that"
        );
    }
    if old.translates() != new.translates() {
        warn!(
            "this change turns translation {}, so the other end must too",
            if new.translates() { "on" } else { "off" }
        );
    }

    let value = |config: &Config, key: Key| config.raw.entries().find(|&(of, _)| of == key).map(|(_, v)| v.to_vec());
    for key in specs().map(|spec| spec.key).filter(|key| key.is_process_wide()) {
        if value(former, key) != value(config, key) {
            warn!("the change of {key} takes effect at the next start");
        }
    }
}
