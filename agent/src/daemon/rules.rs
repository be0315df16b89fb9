//! Reconciles the rules: it holds the desired table, and knows whether the kernel has it.

use std::sync::Arc;

use twinat_netlink::Difference;
use twinat_netlink::nft::{RepairMode, Table};

use super::error::Error;
use crate::dataplane::rules::RuleInputs;
use crate::dataplane::{DataPlane, rules};
use crate::intent::Intent;

pub(super) struct RuleReconciler {
    intent: Arc<Intent>,
    inputs: RuleInputs,
    table: Table,
    /// Whether the peers can send ARP requests that need a limit.
    limits_arp: bool,
    /// The kernel has held `table`, so a difference from it is another program's doing.
    was_applied: bool,
    /// Why the last attempt failed.
    fault: Option<String>,
}

impl RuleReconciler {
    pub fn new(intent: Arc<Intent>, inputs: RuleInputs) -> Self {
        RuleReconciler {
            table: rules::desired(&intent, &inputs),
            intent,
            inputs,
            limits_arp: false,
            was_applied: false,
            fault: None,
        }
    }

    /// Sets what the table is made from, and returns whether that changes it.
    pub fn set_desired(&mut self, intent: &Arc<Intent>, inputs: RuleInputs) -> bool {
        if Arc::ptr_eq(intent, &self.intent) && inputs == self.inputs {
            return false;
        }
        let table = rules::desired(intent, &inputs);
        let has_changed = table != self.table;
        if has_changed {
            self.was_applied = false;
        }
        self.intent = intent.clone();
        self.inputs = inputs;
        self.table = table;
        has_changed
    }

    /// Returns whether that is a change.
    pub fn set_limits_arp(&mut self, limits_arp: bool) -> bool {
        std::mem::replace(&mut self.limits_arp, limits_arp) != limits_arp
    }

    /// Applies the table, and returns what another program had changed in it.
    pub fn reconcile(&mut self, plane: &mut impl DataPlane, mode: RepairMode) -> Result<Vec<Difference>, Error> {
        let result = plane.sync_rules(&self.table, self.intent.lock, mode).and_then(|differences| {
            plane.sync_arp_rules(self.limits_arp.then(|| rules::arp_table(&self.intent)).as_ref())?;
            Ok(differences)
        });
        self.fault = result.as_ref().err().map(ToString::to_string);
        let differences = result?;
        let drift = if self.was_applied { differences } else { Vec::new() };
        self.was_applied = true;
        Ok(drift)
    }

    /// Whether the kernel held the desired table when it was last read.
    pub fn is_in_force(&self) -> bool {
        self.was_applied && self.fault.is_none()
    }

    pub fn inputs(&self) -> &RuleInputs {
        &self.inputs
    }

    pub fn fault(&self) -> Option<&String> {
        self.fault.as_ref()
    }
}
