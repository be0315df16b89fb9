//! Reconciles the rules: it holds the desired table, and knows whether the kernel has it.

use std::sync::Arc;

use ipnet::Ipv4Net;
use twinat_netlink::Difference;
use twinat_netlink::nft::{RepairMode, Table};

use super::error::Error;
use crate::dataplane::{DataPlane, rules};
use crate::intent::Intent;

pub(super) struct RuleReconciler {
    intent: Arc<Intent>,
    refused: Vec<Ipv4Net>,
    table: Table,
    /// The kernel has held `table`, so a difference from it is another program's doing.
    was_applied: bool,
    /// Why the last attempt failed.
    fault: Option<String>,
}

impl RuleReconciler {
    pub fn new(intent: Arc<Intent>, refused: Vec<Ipv4Net>) -> Self {
        RuleReconciler { table: rules::desired(&intent, &refused), intent, refused, was_applied: false, fault: None }
    }

    /// Sets what the table is made from, and returns whether that changes it.
    pub fn set_desired(&mut self, intent: &Arc<Intent>, refused: Vec<Ipv4Net>) -> bool {
        if Arc::ptr_eq(intent, &self.intent) && refused == self.refused {
            return false;
        }
        let table = rules::desired(intent, &refused);
        let has_changed = table != self.table;
        if has_changed {
            self.was_applied = false;
        }
        self.intent = intent.clone();
        self.refused = refused;
        self.table = table;
        has_changed
    }

    /// Applies the table, and returns what another program had changed in it.
    pub fn reconcile(&mut self, plane: &mut impl DataPlane, mode: RepairMode) -> Result<Vec<Difference>, Error> {
        let result = plane.sync_rules(&self.table, self.intent.lock, mode);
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

    pub fn refused(&self) -> &[Ipv4Net] {
        &self.refused
    }

    pub fn fault(&self) -> Option<&String> {
        self.fault.as_ref()
    }
}
