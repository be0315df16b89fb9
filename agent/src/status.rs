//! What an agent says about itself: the JSON of `/status`. Its fields are a promise to users.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use nat_core::{Class, ClassRange, Mapping, Overlap, Plan, Side, Topology};
use serde::{Deserialize, Serialize};

/// The state of one end, or of one site's gateway.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    /// A site's gateway has `site` instead of this and `topology`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side: Option<Side>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    /// That site's own networks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<NetworkReport>,
    /// This end's rules were applied and read back, and it may forward.
    pub ready: bool,
    /// Why it is not ready.
    pub faults: Vec<String>,
    /// What is doubtful in the namespace.
    pub warnings: Vec<String>,
    pub plan: PlanReport,
    /// The settings in force, in the config file's format.
    pub settings: serde_json::Value,
    pub lock: LockReport,
    pub last_repair: Option<Repair>,
    /// Why the config file is not in force.
    pub reload_error: Option<String>,
    pub peer: PeerReport,
    /// One for each peer.
    #[serde(default)]
    pub reachability: Vec<Reachability>,
    /// At a site's gateway, instead of `reachability`: one for each partner, or at the hub for each other site.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<SiteReport>,
    pub paths: Vec<PathReport>,
    /// HA shoot end: the route back to each seed end.
    pub learned: Vec<LearnedReport>,
    /// A sample of what the rules have dropped lately, the latest first.
    #[serde(default)]
    pub dropped: Vec<DroppedPackets>,
    #[serde(flatten)]
    pub readings: Readings,
}

/// A plan as `plan -o json` prints it. Of a plan for sites it has only the id, the decision and the warnings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlanReport {
    pub id: String,
    pub translate: bool,
    pub reason: String,
    pub overlaps: Vec<Overlap>,
    pub mappings: Vec<Mapping>,
    pub ranges: Vec<ClassRange>,
    pub pools: BTreeMap<Class, Ipv4Net>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LockReport {
    pub mode: LockMode,
    /// Whether the protection is the lock.
    pub held: bool,
    #[serde(default)]
    pub protection: Protection,
}

/// What keeps other programs' changes from sending packets astray.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protection {
    /// The kernel refuses changes to the table.
    Lock,
    /// The table can be changed, but a copy that cannot be holds until it is repaired.
    Guard,
    #[default]
    None,
}

/// Which [`Protection`] is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LockMode {
    /// The best protection that the kernel has.
    Auto,
    /// The lock.
    Require,
    Guard,
    Off,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repair {
    /// Seconds since 1970.
    pub time: f64,
    /// What was found wrong.
    pub damage: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PeerState {
    #[default]
    Silent,
    Agree,
    Mismatch,
}

/// The other end, or in HA all of them: the worst state that any reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerReport {
    pub state: PeerState,
    /// The agents that are heard, once for each address.
    pub peers: Vec<PeerEnd>,
    /// The aliases to which new connections are refused.
    pub refused: Vec<Ipv4Net>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerEnd {
    pub address: IpAddr,
    pub state: PeerState,
    pub plan_id: String,
    pub translate: bool,
    /// Why a shoot end is unready. This is the shoot's own text, escaped.
    pub unready: Option<String>,
    /// The first few.
    pub conflicts: Vec<Conflict>,
}

/// Whether traffic gets to one peer and back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reachability {
    /// The site's name.
    pub peer: String,
    pub state: ReachabilityState,
    /// When that state began, in seconds since 1970. `None` for a peer that was never heard.
    pub since: Option<f64>,
    /// What shows that it is reachable, or what has stopped.
    pub detail: String,
    /// The hop limit of the canaries that go to it. `None` while none is sent.
    pub canary_hop_limit: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReachabilityState {
    /// No agent has answered there, so nothing is known.
    NeverHeard,
    Reachable,
    Lost,
}

/// Another site, as this gateway sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteReport {
    pub name: String,
    pub state: ReachabilityState,
    /// When that state began, in seconds since 1970. `None` for a site that was never heard.
    pub since: Option<f64>,
    /// What shows that it is reachable, what has stopped, or why it is not probed.
    pub detail: String,
    pub has_agent: bool,
    /// Its agent has another name, or maps an alias differently.
    pub mismatch: bool,
    pub networks: Vec<NetworkReport>,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkReport {
    pub real: IpNet,
    pub alias: Option<Ipv4Net>,
}

/// Packets from one sender to one target that the rules dropped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DroppedPackets {
    pub reason: DropReason,
    pub source: DroppedAddress,
    pub destination: DroppedAddress,
    /// Seconds since 1970.
    pub last_seen: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DroppedAddress {
    /// The real address. An alias that stands for nothing is given as it is.
    pub address: IpAddr,
    /// The alias, if the packet had that.
    pub alias: Option<IpAddr>,
}

/// Aliases that stand for different real addresses at the two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Conflict {
    pub alias: Ipv4Net,
    /// What the seed end takes them for.
    #[serde(rename = "seed")]
    pub at_caller: Ipv4Net,
    /// What the shoot end takes them for.
    #[serde(rename = "shoot")]
    pub at_callee: Ipv4Net,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathReport {
    pub path: String,
    pub up: bool,
    pub active: bool,
    pub rtt_seconds: Option<f64>,
    /// How often the route moved to this path because another failed.
    pub failovers: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LearnedReport {
    pub address: IpAddr,
    pub device: String,
    pub next_hop: Option<IpAddr>,
}

/// What the kernel counts, read at the time of asking.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Readings {
    pub connections: Vec<ConnectionCount>,
    pub drops: BTreeMap<DropReason, u64>,
    pub tunnels: Vec<TunnelReport>,
    pub conntrack: Option<ConntrackUsage>,
    #[serde(default)]
    pub fast_path: Option<FastPathReport>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FastPathReport {
    pub mode: FastPathMode,
    pub active: bool,
    /// Why it is not active, or why some connections take the slow path although it is.
    pub reason: Option<String>,
    /// The connections that are cached now.
    pub flows: u32,
    /// The packets that it has forwarded. One that a device will split into segments counts once.
    pub packets: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FastPathMode {
    /// Wherever it can run.
    #[default]
    Auto,
    /// An agent that forwards refuses to start without it.
    Require,
    Off,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionCount {
    pub class: String,
    /// `None` where a plan is so large that connections are counted by class.
    pub real: Option<Ipv4Net>,
    pub total: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TunnelReport {
    pub device: String,
    pub up: bool,
    pub mtu: u32,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

/// How full the conntrack table is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ConntrackUsage {
    pub entries: u32,
    pub limit: u32,
}

/// Why the rules dropped a packet. Each reason is a named counter in the table, and a label value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DropReason {
    UnmappedAlias,
    UnmappedSource,
    FromTunnel,
    AliasLeak,
    Untracked,
    Untranslated,
    Mismatch,
    RateLimit,
    NotAllowed,
}

/// What is wrong between this end and a peer, for an Event or a condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerFault {
    pub reason: &'static str,
    pub message: String,
}

/// A mismatch of the plans, or else a peer that is lost.
pub fn peer_fault(peer: &PeerReport, reachability: &[Reachability]) -> Option<PeerFault> {
    if peer.state == PeerState::Mismatch || !peer.refused.is_empty() {
        let example = peer.peers.iter().flat_map(|end| &end.conflicts).next().map(|conflict| format!(": {conflict}"));
        let message = format!("the two ends map addresses differently{}", example.unwrap_or_default());
        return Some(PeerFault { reason: "PlanMismatch", message });
    }
    let Reachability { peer, detail, .. } = reachability.iter().find(|row| row.is_lost())?;
    Some(PeerFault { reason: "PeerLost", message: format!("the {peer} end is unreachable: {detail}") })
}

impl PlanReport {
    pub fn new(plan: &Plan) -> Self {
        PlanReport {
            id: plan.id().to_string(),
            translate: plan.translates(),
            reason: plan.reason().to_string(),
            overlaps: plan.overlaps().into(),
            mappings: plan.mappings().into(),
            ranges: plan.ranges().into(),
            pools: plan.pools().collect(),
            warnings: plan.warnings().iter().map(ToString::to_string).collect(),
        }
    }
}

impl DropReason {
    pub const ALL: [DropReason; 9] = [
        Self::UnmappedAlias,
        Self::UnmappedSource,
        Self::FromTunnel,
        Self::AliasLeak,
        Self::Untracked,
        Self::Untranslated,
        Self::Mismatch,
        Self::RateLimit,
        Self::NotAllowed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::UnmappedAlias => "unmapped-alias",
            Self::UnmappedSource => "unmapped-source",
            Self::FromTunnel => "from-tunnel",
            Self::AliasLeak => "alias-leak",
            Self::Untracked => "untracked",
            Self::Untranslated => "untranslated",
            Self::Mismatch => "mismatch",
            Self::RateLimit => "rate-limit",
            Self::NotAllowed => "not-allowed",
        }
    }
}

impl Protection {
    pub const ALL: [Protection; 3] = [Protection::Lock, Protection::Guard, Protection::None];

    pub fn name(self) -> &'static str {
        match self {
            Protection::Lock => "lock",
            Protection::Guard => "guard",
            Protection::None => "none",
        }
    }
}

impl PeerReport {
    pub fn new(peers: Vec<PeerEnd>, refused: Vec<Ipv4Net>) -> Self {
        PeerReport { state: peers.iter().map(|peer| peer.state).max().unwrap_or_default(), peers, refused }
    }
}

impl PeerState {
    pub const ALL: [PeerState; 3] = [PeerState::Agree, PeerState::Mismatch, PeerState::Silent];

    pub fn name(self) -> &'static str {
        match self {
            PeerState::Silent => "silent",
            PeerState::Agree => "agree",
            PeerState::Mismatch => "mismatch",
        }
    }
}

impl Reachability {
    pub fn is_lost(&self) -> bool {
        self.state == ReachabilityState::Lost
    }
}

impl SiteReport {
    pub fn is_troubled(&self) -> bool {
        self.mismatch || self.state == ReachabilityState::Lost
    }
}

/// As in the config file.
impl std::fmt::Display for NetworkReport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.real)?;
        self.alias.iter().try_for_each(|alias| write!(f, "={alias}"))
    }
}

impl std::fmt::Display for DroppedPackets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} -> {}", self.reason.name(), self.source, self.destination)
    }
}

impl std::fmt::Display for DroppedAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.address)?;
        self.alias.iter().try_for_each(|alias| write!(f, " (as {alias})"))
    }
}

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is {} at the seed end, but {} at the shoot end", self.alias, self.at_caller, self.at_callee)
    }
}
