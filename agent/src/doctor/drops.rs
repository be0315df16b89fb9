//! What twinat's own rules have dropped lately, and whether the settings are the cause.

use super::check::Findings;
use super::context::Context;
use crate::dataplane::{Error, TableClient};
use crate::status::DropReason;
use crate::text::{ago, few};

/// Most drops are the rules doing their job, so they are only listed.
pub fn drops(context: &Context<'_>, table: &mut TableClient) -> Result<Findings, Error> {
    let intent = context.intent;
    let samples = table.dropped(intent)?;
    let mut findings = Findings::ok(match samples.is_empty() {
        true => "twinat's rules have dropped nothing lately",
        false => "twinat's rules have lately dropped, as they should:",
    });
    for dropped in &samples {
        let line = format!("{dropped}, {}", ago(dropped.last_seen));
        let (source, destination) = (dropped.source.address, dropped.destination.address);
        match dropped.reason {
            DropReason::UnmappedSource if intent.is_outbound() && !intent.local().contains(source) => findings.warn(
                format!("{line}: the sender is in none of the {}'s ranges", intent.local().name),
                format!(
                    "if {source} should get through, add its range to {}, on both ends",
                    intent.local().range_flags()
                ),
            ),
            DropReason::UnmappedAlias if dropped.destination.alias.is_none() => findings.warn(
                format!("{line}: that alias stands for nothing here"),
                format!(
                    "if {destination} should stand for a host, add its range to {}, on both ends",
                    few(intent.callees().map(|site| site.range_flags()))
                ),
            ),
            _ => findings.note(line),
        }
    }
    Ok(findings)
}
