//! What twinat's own rules have dropped lately, with the site of each address.

use super::gateway::Gateway;
use crate::dataplane::{Error, TableClient};
use crate::doctor::check::Findings;
use crate::status::{DropReason, DroppedAddress};
use crate::text::ago;

/// Most drops are the rules doing their job, so they are only listed.
pub fn drops(gateway: &Gateway<'_>, table: &mut TableClient) -> Result<Findings, Error> {
    let samples = table.dropped(gateway.context.intent)?;
    let mut findings = Findings::ok(match samples.is_empty() {
        true => "twinat's rules have dropped nothing lately",
        false => "twinat's rules have lately dropped, as they should:",
    });
    for dropped in &samples {
        let name = |end: DroppedAddress| {
            let address = end.alias.unwrap_or(end.address);
            // A real address that came out of a tunnel may be any site's.
            let host =
                if dropped.reason == DropReason::FromTunnel { gateway.locate(address) } else { gateway.host(address) };
            host.map_or(address.to_string(), |host| host.to_string())
        };
        let (reason, source) = (dropped.reason.name(), dropped.source.address);
        let line =
            format!("{reason}: {} -> {}, {}", name(dropped.source), name(dropped.destination), ago(dropped.last_seen));
        if dropped.reason == DropReason::UnmappedSource && gateway.host(source).is_none() {
            let site = &gateway.site.name;
            findings.warn(
                format!("{line}: the sender is in none of the networks of {site}"),
                format!("if {source} should get through, add its network to sites.{site}.networks, at every site"),
            );
        } else {
            findings.note(line);
        }
    }
    Ok(findings)
}
