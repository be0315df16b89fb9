//! Other programs' rules that drop the tunnel's packets, take them from twinat's NAT, or change twinat's marks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};

use twinat_netlink::nft::{ChainKind, HookPoint};
use twinat_netlink::route::Network;

use super::check::{Fault, Findings, Grade};
use super::context::Context;
use super::evidence::{Evidence, Proof};
use super::exemption;
use super::samples::{COMMON_LENGTH, Dialler, Obstacle, Purpose, Sample};
use crate::dataplane::firewall::{Addresses, CLIENT_PORT, Firewalls, Rewrite, Stage, Visit};
use crate::dataplane::rules::{AFTER_SNAT, nat_priority};
use crate::intent::{CUT_MARK, STALE_MARK, TUNNEL_MARK};
use crate::text::few;

pub const IN_DOUBT: &str = ", depending on something that doctor cannot tell";
/// A port that no rule is likely to name.
pub const UNREMARKABLE_PORT: u16 = 29_999;

/// The obstacles, by the check that reports them.
#[derive(Default)]
pub struct Obstacles<'a> {
    /// For `firewall`: drops and marks.
    pub filters: Vec<Obstacle<'a>>,
    /// For `foreign-nat`.
    pub nat: Vec<Obstacle<'a>>,
}

/// What the model says that one rule does to a sample connection.
struct Harm<'a> {
    rule: String,
    effect: Effect,
    is_sure: bool,
    visit: Visit<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Drops,
    Takes(Rewrite),
    ClearsMark,
    SetsMark,
}

pub fn obstacles<'a>(
    context: &Context<'a>,
    firewalls: &Firewalls,
    samples: &[Sample<'a>],
    evidence: &Evidence,
) -> Obstacles<'a> {
    let mut obstacles = Obstacles::default();
    let mut examples = BTreeMap::new();
    let mut judged = BTreeSet::new();
    for &sample in samples {
        let proof = evidence.proof(context, &sample);
        let found = harms(context, firewalls, &sample, proof);
        if found.is_empty() {
            continue;
        }
        let control = control(sample, proof);
        let in_control = harms(context, firewalls, &control, proof);
        for harm in found {
            let key = (harm.rule.clone(), harm.visit.packet.is_reply);
            if sample.purpose != Purpose::Optional {
                judged.insert(key);
            } else if judged.contains(&key) {
                continue;
            }
            let is_general = in_control.iter().any(|other| other.is_sure && other.rule == harm.rule);
            let Some(grade) = harm.grade(context, &sample, proof, is_general, evidence) else { continue };
            // One example is enough for each rule and direction.
            let (start, end) = harm.describe(context, &sample);
            let example = examples.entry((start.clone(), grade)).or_insert(sample.target);
            let fault = Fault::new(grade, format!("{start} {example}{end}"), harm.remedy(context));
            let list =
                if matches!(harm.effect, Effect::Takes(_)) { &mut obstacles.nat } else { &mut obstacles.filters };
            list.push(Obstacle { sample, fault });
        }
    }
    obstacles
}

/// A check of these obstacles. `effect` completes "no other rule".
pub fn report(firewalls: &Firewalls, obstacles: &[Obstacle<'_>], effect: &str) -> Findings {
    let mut findings = unread(firewalls);
    findings.extend(obstacles.iter().map(|obstacle| obstacle.fault.clone()));
    findings.or_ok(match firewalls.tables.is_empty() {
        true => "there is no other table, in nftables or iptables-legacy".into(),
        false => format!("no other rule {effect} (read: {})", few(&firewalls.tables)),
    })
}

/// Findings that start by saying which tables could not be read.
pub fn unread(firewalls: &Firewalls) -> Findings {
    let mut findings = Findings::default();
    for error in &firewalls.unread {
        findings.add_message(Grade::Warn, &format!("not all rules are checked: {error}"), "run doctor as root");
    }
    findings
}

/// The rules that keep local programs from the agent's HTTP listener.
pub fn loopback_faults(firewalls: &Firewalls, network: &Network, port: u16) -> Vec<Fault> {
    let (device, at) = (network.link_named("lo"), |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let addresses = Addresses { source: at(CLIENT_PORT), destination: at(port) };
    let hooks = [
        (HookPoint::Output, None, device),
        (HookPoint::Postrouting, None, device),
        (HookPoint::Prerouting, device, None),
        (HookPoint::Input, device, None),
    ];
    let ways = [Stage::request, Stage::reply]
        .map(|stage| hooks.map(|(point, input, output)| stage(point, input, output, addresses, addresses)));
    let visits = firewalls.follow(ways.as_flattened());
    let fault = |visit: &Visit<'_>| {
        let rule = visit.prediction.dropped.filter(|_| visit.surely_drops())?;
        let detail = format!("{rule} drops connections to {} on loopback, where the agent listens", at(port));
        Some(Fault::new(Grade::Warn, detail, exemption::for_loopback(visit)))
    };
    visits.iter().filter_map(fault).collect()
}

/// At a callee, the rules that keep the canaries from the agent. The callers' connections do not meet them.
pub fn canary_faults(context: &Context<'_>, firewalls: &Firewalls) -> Vec<Fault> {
    let fault = |visit: &Visit<'_>| {
        let detail = format!(
            "{} drops the canaries, so the {} end cannot test the path",
            visit.prediction.dropped?,
            context.callers()
        );
        Some(Fault::new(Grade::Warn, detail, exemption::for_canaries(context.intent, visit)))
    };
    firewalls.chains_against_canaries(&context.host).iter().filter_map(fault).collect()
}

/// A connection like the sample that is known to have worked, or else one to another port. A rule that spares it is
/// about certain hosts or ports, and not about the path.
fn control(sample: Sample<'_>, proof: Proof) -> Sample<'_> {
    match proof {
        Proof::Canary(target) | Proof::Earlier(target) => Sample { target, ..sample },
        Proof::CanaryLost | Proof::None => Sample { target: (sample.target.ip(), UNREMARKABLE_PORT).into(), ..sample },
    }
}

/// Each rule once for each direction: for the first packet that it surely harms, or else for the first that it may.
fn harms<'a>(context: &Context<'a>, firewalls: &'a Firewalls, sample: &Sample<'a>, proof: Proof) -> Vec<Harm<'a>> {
    let mut harms: Vec<Harm<'_>> = Vec::new();
    for visit in firewalls.follow(&sample.stages(context)) {
        for mut harm in
            [drop_in(visit), rewrite_in(context, visit, proof), mark_in(context, visit)].into_iter().flatten()
        {
            harm.is_sure &= visit.packet.full_length <= Some(COMMON_LENGTH);
            let is_alike =
                |other: &&mut Harm<'_>| other.rule == harm.rule && other.visit.packet.is_reply == visit.packet.is_reply;
            match harms.iter_mut().find(is_alike) {
                Some(known) if harm.is_sure && !known.is_sure => *known = harm,
                Some(_) => {}
                None => harms.push(harm),
            }
        }
    }
    harms
}

/// A drop in any chain wins over an accept in another, so twinat's own rules cannot help.
fn drop_in(visit: Visit<'_>) -> Option<Harm<'_>> {
    let rule = visit.prediction.dropped?.to_string();
    Some(Harm { rule, effect: Effect::Drops, is_sure: visit.surely_drops(), visit })
}

/// The first NAT chain to translate a connection decides, and one that is not tracked is never translated.
fn rewrite_in<'a>(context: &Context<'_>, visit: Visit<'a>, proof: Proof) -> Option<Harm<'a>> {
    let (rule, rewrite) = visit.prediction.rewritten?;
    let (is_outbound, point) = (context.intent.is_outbound(), visit.hook.point);
    let is_harmful = match rewrite {
        Rewrite::Untrack | Rewrite::Redirect => true,
        // This is what twinat would do to the connection anyway.
        Rewrite::Masquerade if !is_outbound => false,
        Rewrite::Source(Some(source)) if !is_outbound && context.is_own(source.into()) => false,
        _ if visit.stage.translates() => true,
        // Where twinat translates nothing, a callee may pass a connection on, as kube-proxy does for a service.
        Rewrite::Destination => is_outbound || point == HookPoint::Output,
        _ => proof == Proof::CanaryLost,
    };
    let is_sure = !visit.prediction.passes;
    is_harmful.then(|| Harm { rule: rule.to_string(), effect: Effect::Takes(rewrite), is_sure, visit })
}

/// A caller lets in only what has the tunnel mark. It sets that anew on each packet that leaves, in its last chain.
fn mark_in<'a>(context: &Context<'_>, visit: Visit<'a>) -> Option<Harm<'a>> {
    let rule = visit.prediction.marked.filter(|_| context.intent.is_outbound())?.to_string();
    let (before, after) = (visit.packet.marks.connection, visit.marks_after.connection);
    let is_too_late =
        visit.packet.is_reply || visit.hook.point == HookPoint::Postrouting && visit.hook.priority >= AFTER_SNAT;
    let harmful = CUT_MARK | STALE_MARK;
    if before.masked(harmful) == Some(0) && after.masked(harmful) != Some(0) {
        Some(Harm { rule, effect: Effect::SetsMark, is_sure: after.value & harmful != 0, visit })
    } else if is_too_late && before.value & TUNNEL_MARK != 0 && after.value & TUNNEL_MARK == 0 {
        Some(Harm { rule, effect: Effect::ClearsMark, is_sure: after.masked(TUNNEL_MARK).is_some(), visit })
    } else {
        None
    }
}

impl Harm<'_> {
    /// `None` if the evidence says that the model is wrong. A harm `is_general` if it surely hits the control too.
    fn grade(
        &self,
        context: &Context<'_>,
        sample: &Sample<'_>,
        proof: Proof,
        is_general: bool,
        evidence: &Evidence,
    ) -> Option<Grade> {
        let has_a_port = context.request.target.is_some_and(|target| target.port.is_some());
        let is_the_target = sample.purpose == Purpose::Requested && has_a_port;
        let was_dialled = is_the_target && matches!(sample.dialler, Dialler::Proxy | Dialler::Process);
        let was_seen_to_pass = was_dialled && evidence.has_reached_target && self.visit.packet.full_length.is_none();
        let is_optional = sample.purpose == Purpose::Optional;
        match proof {
            _ if !self.is_sure => {
                let has_worked = was_seen_to_pass || matches!(proof, Proof::Canary(_) | Proof::Earlier(_));
                (!has_worked && !is_optional).then_some(Grade::Warn)
            }
            _ if is_optional => Some(Grade::Warn),
            // A short exchange may work without the mark, because each packet that leaves sets it again.
            _ if self.effect == Effect::ClearsMark => Some(Grade::Fail),
            _ if was_seen_to_pass => None,
            Proof::Canary(_) if is_general => None,
            _ if is_general || is_the_target || sample.purpose == Purpose::InUse => Some(Grade::Fail),
            _ => Some(Grade::Warn),
        }
    }

    /// The words before the target's address, and those after it.
    fn describe(&self, context: &Context<'_>, sample: &Sample<'_>) -> (String, String) {
        let local = context.intent.local();
        let whose = match (sample.dialler, sample.purpose) {
            (Dialler::Forwarded, Purpose::Optional) => Some(format!("another {} {}", local.name, local.host_noun)),
            (Dialler::Forwarded, _) => Some(sample.caller.1.to_string()),
            (Dialler::Process, _) if !context.intent.is_outbound() => Some("doctor".into()),
            _ => None,
        };
        let mut what = match (self.visit.packet.is_reply, self.visit.packet.full_length, whose) {
            (false, Some(length), _) => format!("data in packets of {length} bytes to"),
            (true, Some(length), _) => format!("data in packets of {length} bytes from"),
            (false, None, None) => "a connection to".into(),
            (true, None, None) => "the answer from".into(),
            (false, None, Some(whose)) => format!("{whose}'s connection to"),
            (true, None, Some(whose)) => format!("the answer to {whose} from"),
        };
        if sample.dialler == Dialler::Process
            && context.intent.is_outbound()
            && context.intent.translates
            && sample.target.is_ipv4()
        {
            what += " the alias of";
        }
        let priority = self.visit.hook.priority;
        let (verb, object, how) = match self.effect {
            Effect::Drops => ("drop", "", String::new()),
            Effect::ClearsMark => {
                ("clear", "twinat's conntrack mark on ", ", and answers without it are dropped".into())
            }
            Effect::SetsMark => ("set", "a conntrack mark bit of twinat's on ", ", which cuts it".into()),
            Effect::Takes(Rewrite::Untrack) => ("take", "", " out of conntrack, and so out of NAT".into()),
            Effect::Takes(Rewrite::Redirect) => ("redirect", "", " to this host".into()),
            Effect::Takes(_) if self.visit.stage.translates() => {
                ("take", "", format!(" with its own NAT at the priority {priority}, ahead of twinat's"))
            }
            Effect::Takes(_) => ("take", "", " with its own NAT".into()),
        };
        let rule = &self.rule;
        match self.is_sure {
            true => (format!("{rule} {verb}s {object}{what}"), how),
            false => (format!("{rule} may {verb} {object}{what}"), how + IN_DOUBT),
        }
    }

    fn remedy(&self, context: &Context<'_>) -> String {
        let Visit { hook, stage, .. } = self.visit;
        let command = exemption::for_tunnel(context.intent, &self.visit);
        if hook.kind == ChainKind::Nat && stage.translates() && self.visit.table.owner.is_none() {
            let ours = nat_priority(hook.point);
            return format!(
                "{command}  # or give the chain a priority above {ours}, such as the standard {}",
                ours + 1
            );
        }
        command
    }
}
