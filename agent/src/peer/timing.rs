//! The pace of the probes.

use std::time::Duration;

/// The time between probes. After a handshake, OpenVPN 2.6 runs its TLS state machine for every packet until it has
/// sent nothing for a whole second of the clock. Probes in every second would keep it that slow for ever.
pub(super) const INTERVAL: Duration = Duration::from_millis(1100);
/// A peer is silent after three lost probes.
pub(super) const SILENCE: Duration = Duration::from_millis(3500);
/// An agent that is silent may only be restarting, with its rules still in force. So its plan counts for this long.
pub(super) const PLAN_LIFETIME: Duration = Duration::from_secs(300);
