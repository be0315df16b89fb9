//! The check `canary`: doctor sends its own canary to each range, and traces one that is lost.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use ipnet::{IpNet, Ipv4Net};
use nix::errno::Errno;
use twinat_netlink::nft::IpVersion;

use super::check::Findings;
use super::context::Context;
use super::dial::bind_to_a_port;
use super::evidence::Evidence;
use super::trace::{Loss, Trace};
use super::vpn;
use crate::dataplane::firewall::Firewalls;
use crate::intent::{CanaryTarget, Peer, PeerAddresses, Site};
use crate::peer::{Attempt, Canary, Outcome, ask_peer};
use crate::status::{Reachability, ReachabilityState};
use crate::text::few;

/// How long a canary is waited for, and its repetition under a trace. Each is time enough to send a lost SYN again.
const FIRST_WAIT: Duration = Duration::from_millis(2500);
const TRACE_WAIT: Duration = Duration::from_millis(1500);

/// The canaries to one peer.
struct Round<'a> {
    context: &'a Context<'a>,
    site: &'a Site,
    port: u16,
    hop_limit: u8,
}

/// `None` if there is no agent at the peer to test with, which the check `peer` says. Call it only if twinat's rules are
/// right, since without them a canary would reach this site's own host.
pub fn canary(
    context: &Context<'_>,
    firewalls: &Firewalls,
    (site, peer): (&Site, &Peer),
    refused: &[Ipv4Net],
    evidence: &mut Evidence,
) -> Option<Findings> {
    if !context.intent.is_outbound() || !peer.probing.canary || peer.probing.addresses == PeerAddresses::None {
        return None;
    }
    let status = context.request.status.ok();
    let known: Vec<_> = status.iter().flat_map(|status| &status.peer.peers).map(|end| end.address).collect();
    let ask = |canary_missed| ask_peer(&context.host, site.id, &known, canary_missed).ok().flatten();
    let reported = status.and_then(|status| status.reachability.iter().find(|row| row.peer == site.name.to_string()));
    let hop_limit = match reported {
        Some(Reachability { state: ReachabilityState::NeverHeard, .. }) => return None,
        Some(reported) => reported.canary_hop_limit,
        None => ask(false)?.canary_hop_limit,
    };
    let Some(hop_limit) = hop_limit else {
        return (!reported.is_some_and(Reachability::is_lost)).then(|| not_offered(site));
    };

    let is_refused = |target: &CanaryTarget| refused.iter().any(|&net| IpNet::V4(net).contains(&target.in_tunnel));
    let mut targets = context.host.canary_targets(site, peer);
    targets.retain(|target| !is_refused(target));
    if targets.is_empty() {
        return Some(Findings::skipped("this host can call none of the ranges"));
    }
    let round = Round { context, site, port: peer.probing.port, hop_limit };
    let results = round.run(&targets, firewalls);

    if results.iter().any(|&(outcome, _)| outcome != Outcome::Answered) {
        let is_from_a_kernel = |&(outcome, ref loss): &(Outcome, Option<Loss>)| {
            matches!(outcome, Outcome::Refused | Outcome::Accepted | Outcome::Expired) && *loss == Some(Loss::Beyond)
        };
        match ask(true) {
            Some(answer) if answer.canary_hop_limit.is_none() => return Some(not_offered(site)),
            None if results.iter().all(is_from_a_kernel) => return Some(no_agent(site)),
            _ => {}
        }
    }
    let findings = round.report(&targets, &results);
    let outcomes = targets.into_iter().zip(results);
    evidence.canaries.extend(outcomes.map(|(target, (outcome, _))| (target, round.port, outcome)));
    Some(findings)
}

fn not_offered(Site { name, .. }: &Site) -> Findings {
    let mut findings = Findings::default();
    findings.warn(
        format!("the path is not tested, because the {name} end takes no canaries"),
        format!("see the warnings of `twinat status` at the {name} end, or upgrade twinat there; to do without, give --canary off here"),
    );
    findings
}

fn no_agent(Site { name, .. }: &Site) -> Findings {
    let mut findings = Findings::default();
    findings.warn(
        format!("the {name} end's kernel answers the canaries, but no agent does"),
        format!("start twinat at the {name} end"),
    );
    findings
}

impl Round<'_> {
    /// The outcome for each target. One that is lost is sent again under a trace.
    fn run(&self, targets: &[CanaryTarget], firewalls: &Firewalls) -> Vec<(Outcome, Option<Loss>)> {
        let first = run_all(targets.iter().map(|target| self.open(target)).collect::<Vec<_>>().iter_mut(), FIRST_WAIT);
        let mut results: Vec<_> = first.into_iter().map(|outcome| (outcome, None)).collect();

        let lost: Vec<_> = (0..targets.len()).filter(|&index| results[index].0 != Outcome::Answered).collect();
        let mut attempts: Vec<_> = lost.iter().map(|&index| self.open(&targets[index])).collect();
        let trace = |attempt: &Result<Attempt, Errno>| {
            Trace::start(self.context, firewalls, bind_to_a_port(attempt.as_ref().ok()?.socket()).ok()?)
        };
        let traces: Vec<_> = attempts.iter().map(trace).collect();
        let second = run_all(attempts.iter_mut(), TRACE_WAIT);
        for ((index, outcome), trace) in lost.into_iter().zip(second).zip(traces) {
            results[index] = (outcome, trace.and_then(|trace| trace.finish(IpVersion::of(targets[index].real))));
        }
        results
    }

    fn open(&self, target: &CanaryTarget) -> Result<Attempt, Errno> {
        let destination = SocketAddr::new(target.real, self.port);
        let senders = self.context.intent.proxy_senders();
        let canary = Canary { destination, senders, hop_limit: self.hop_limit, is_full_sized: true };
        Attempt::new(canary, Instant::now()).map_err(|error| Errno::from_raw(error.raw_os_error().unwrap_or(0)))
    }

    fn report(&self, targets: &[CanaryTarget], results: &[(Outcome, Option<Loss>)]) -> Findings {
        let mut findings = Findings::default();
        for result in results.iter().filter(|(outcome, _)| *outcome != Outcome::Answered) {
            let alike: Vec<_> =
                targets.iter().zip(results).filter(|(_, other)| *other == result).map(|(target, _)| target).collect();
            let (place, remedy) = self.explain(&alike, result);
            let ranges = few(alike.iter().map(|target| target.range));
            findings.fail(format!("the canary to {ranges} {}{place}", result.0.describe()), remedy);
        }
        let (name, ranges) = (&self.site.name, few(targets.iter().map(|target| target.range)));
        findings.or_ok(format!("the {name} end answers full-sized canaries to {ranges}"))
    }

    /// Where the canaries to these targets were lost, and what to do.
    fn explain(&self, targets: &[&CanaryTarget], (outcome, loss): &(Outcome, Option<Loss>)) -> (String, String) {
        const SEE_ABOVE: &str = "see the checks routes, firewall and foreign-nat";
        let tunnel =
            self.context.device_to(targets[0].in_tunnel).filter(|link| self.context.intent.is_tunnel(&link.name));
        let look_further = format!("run `twinat doctor` at the {} end", self.site.name);
        match (loss, tunnel) {
            (Some(Loss::Outgoing(place)), _) => (format!("; it is stopped at this end, {place}"), SEE_ABOVE.into()),
            (Some(Loss::Incoming(place)), _) => {
                (format!("; its answer is stopped at this end, {place}"), SEE_ABOVE.into())
            }
            (Some(Loss::Redirected), _) => ("; it is redirected to this host".into(), SEE_ABOVE.into()),
            (_, None) => (String::new(), "see the checks tunnel and routes".into()),
            (None, _) if matches!(outcome, Outcome::Failed(_)) => (String::new(), SEE_ABOVE.into()),
            (_, Some(tunnel)) if *outcome == Outcome::TooLarge => (
                String::new(),
                format!("lower the MTU of {} on both ends, or give --mss 1200; then {look_further}", tunnel.name),
            ),
            (_, Some(tunnel)) => {
                let mut routed: Vec<_> = targets.iter().map(|target| target.routed).collect();
                routed.dedup();
                let place = if loss.is_some() { format!("; it goes into {}", tunnel.name) } else { String::new() };
                (place, format!("{}; then {look_further}", vpn::advice(self.context, tunnel, few(routed))))
            }
        }
    }
}

/// All at once, so that many lost ones take no longer than one.
fn run_all<'a>(attempts: impl Iterator<Item = &'a mut Result<Attempt, Errno>>, wait: Duration) -> Vec<Outcome> {
    std::thread::scope(|scope| {
        let run = move |attempt: &'a mut Result<Attempt, Errno>| match attempt {
            Ok(attempt) => attempt.run(wait),
            Err(errno) => Outcome::Failed(*errno),
        };
        let threads: Vec<_> = attempts.map(|attempt| scope.spawn(move || run(attempt))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
