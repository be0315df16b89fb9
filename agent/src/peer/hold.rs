//! A callee holds back the aliases that it has just changed, until its callers know of the change.
//!
//! A caller refuses the aliases that the two ends map differently, but it learns of a new plan only with its next probe.
//! Until then it would still dial them with their old meaning.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use ipnet::Ipv4Net;

use super::timing::SILENCE;

/// The most callers that are waited for.
const MAX_CALLERS: usize = 256;

pub(super) struct Hold {
    aliases: Vec<Ipv4Net>,
    callers: BTreeMap<IpAddr, Caller>,
    /// Until this time after the start, there may be callers that have not been heard yet.
    unheard_until: Option<Instant>,
    /// Whether there can be several callers.
    replicated: bool,
}

struct Caller {
    last_probe: Instant,
    /// Its last probe says that it has compared its plan with this end's present one.
    has_compared: bool,
}

impl Hold {
    pub fn new(replicated: bool, now: Instant) -> Self {
        Hold { aliases: Vec::new(), callers: BTreeMap::new(), unheard_until: Some(now + SILENCE), replicated }
    }

    /// Holds these aliases too. Every caller has to compare the plans again.
    pub fn extend(&mut self, aliases: &[Ipv4Net], now: Instant) {
        self.aliases = Ipv4Net::aggregate(&[&self.aliases, aliases].concat());
        self.callers.values_mut().for_each(|caller| caller.has_compared = false);
        self.expire(now);
    }

    pub fn note_probe(&mut self, from: IpAddr, has_compared: bool, now: Instant) {
        if self.callers.len() < MAX_CALLERS || self.callers.contains_key(&from) {
            self.callers.insert(from, Caller { last_probe: now, has_compared });
        }
        if !self.replicated {
            self.unheard_until = None;
        }
    }

    /// Ends the hold if every caller has compared the plans or is silent.
    pub fn expire(&mut self, now: Instant) {
        self.callers.retain(|_, caller| now < caller.last_probe + SILENCE);
        self.unheard_until.take_if(|until| now >= *until);
        if self.unheard_until.is_none() && self.callers.values().all(|caller| caller.has_compared) {
            self.aliases.clear();
        }
    }

    /// When the hold may next end without a probe.
    pub fn deadline(&self) -> Option<Instant> {
        let silences = self.callers.values().map(|caller| caller.last_probe + SILENCE);
        silences.chain(self.unheard_until).min().filter(|_| !self.aliases.is_empty())
    }

    pub fn aliases(&self) -> &[Ipv4Net] {
        &self.aliases
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));
    const SECOND: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 2));

    /// Both callers agreed, and then an alias changed.
    fn after_a_change(start: Instant) -> (Hold, Instant) {
        let (mut hold, now) = (Hold::new(true, start), start + SILENCE);
        [FIRST, SECOND].into_iter().for_each(|caller| hold.note_probe(caller, true, now));
        hold.extend(&["242.0.0.0/24".parse().unwrap()], now);
        (hold, now)
    }

    #[test]
    fn it_lasts_until_the_last_caller_has_compared_the_plans() {
        let (mut hold, now) = after_a_change(Instant::now());
        for (caller, has_compared, is_held) in [(FIRST, true, true), (SECOND, false, true), (SECOND, true, false)] {
            hold.note_probe(caller, has_compared, now);
            hold.expire(now);
            assert_eq!(!hold.aliases().is_empty(), is_held, "{caller} {has_compared}");
        }
    }

    #[test]
    fn it_ends_when_the_callers_fall_silent() {
        let (mut hold, now) = after_a_change(Instant::now());
        assert_eq!(hold.deadline(), Some(now + SILENCE));
        hold.expire(now + SILENCE / 2);
        assert_eq!(hold.aliases().len(), 1);
        hold.expire(now + SILENCE);
        assert_eq!((hold.aliases(), hold.deadline()), (&[][..], None));
    }

    #[test]
    fn after_a_start_it_waits_for_callers_that_are_not_known_yet() {
        for (replicated, is_held) in [(true, true), (false, false)] {
            let now = Instant::now();
            let mut hold = Hold::new(replicated, now);
            hold.extend(&["242.0.0.0/24".parse().unwrap()], now);
            assert_eq!(hold.aliases().len(), 1);
            hold.note_probe(FIRST, true, now);
            hold.expire(now);
            assert_eq!(!hold.aliases().is_empty(), is_held);
        }
    }
}
