//! Finds out whether another program's rule keeps canaries from this agent.
//!
//! A callee forwards its callers' connections, but takes their canaries itself. A firewall that guards only this host
//! would so make a working path look broken. The agent then tells its callers to send no canaries.

use std::time::{Duration, Instant};

use tracing::{info, warn};

use crate::dataplane::DataPlane;
use crate::intent::Intent;
use crate::peer::wire::CanaryNews;
use crate::text::escape;

/// Reading a large firewall takes a while. So it is read this often while a canary has just been missed, and this often
/// while the trouble lasts.
const SHORT_PAUSE: Duration = Duration::from_millis(200);
const LONG_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct CanaryBlock {
    /// The rule that drops them.
    rule: Option<String>,
    last_read: Option<Instant>,
}

impl CanaryBlock {
    /// Reads the rules when the callers' `news` is bad, and for as long as one of them is in the way.
    pub fn poll(&mut self, plane: &mut impl DataPlane, intent: &Intent, news: &[CanaryNews]) {
        let pause = if news.contains(&CanaryNews::Missed) {
            SHORT_PAUSE
        } else if news.contains(&CanaryNews::Lost) || self.is_blocked() {
            LONG_PAUSE
        } else {
            return;
        };
        if self.last_read.is_some_and(|at| plane.now() < at + pause) {
            return;
        }
        let rule = plane.rule_against_canaries(intent);
        self.last_read = Some(plane.now());
        if std::mem::replace(&mut self.rule, rule) != self.rule {
            match self.warning() {
                Some(warning) => warn!("{warning}"),
                None => info!("canaries are answered again"),
            }
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.rule.is_some()
    }

    pub fn warning(&self) -> Option<String> {
        let rule = escape(self.rule.as_ref()?);
        Some(format!("the path is not tested, because {rule} drops the canaries; let the probe port in over TCP too"))
    }
}
