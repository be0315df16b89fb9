//! twinat's own table against the Intent.

use super::check::Findings;
use crate::dataplane::rules::{HostInputs, RuleInputs};
use crate::dataplane::{self, Error, TableClient};
use crate::intent::Host;

pub const REAPPLY: &str =
    "a running agent repairs this at once, or logs why it cannot; without one, `twinat run --once` with these settings";

pub fn rules(host: &Host<'_>, table: &mut TableClient) -> Result<Findings, Error> {
    // Which aliases are refused is the agent's decision, and any is right here.
    let inputs = table.recover(host.intent)?.inputs;
    let mut desired = dataplane::rules::desired(host.intent, &inputs);
    // The rules for this host's addresses and routes are right too, but a table that is older than those lacks them.
    if !table.nftables().compare(&desired)?.is_empty() {
        desired = dataplane::rules::desired(host.intent, &RuleInputs { host: HostInputs::of(host), ..inputs });
    }
    let mut findings = Findings::default();
    for difference in table.nftables().compare(&desired)? {
        findings.fail(difference.detail, REAPPLY);
    }
    let rules: usize = desired.chains.iter().map(|chain| chain.rules.len()).sum();
    let chains = desired.chains.len();
    Ok(findings.or_ok(format!("the table inet twinat is as the plan says: {rules} rules in {chains} chains")))
}
