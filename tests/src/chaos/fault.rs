//! The kinds of fault, and how each is inflicted.

use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::member::{Member, while_frozen};
use super::traffic::{self, SWAPPABLE_RANGES, SWAPPABLE_TARGETS};
use crate::{Connection, Damage, End, Lab, OpenVpn, Side, Signal, wait_for};

/// A little more than TCP's least retransmission timeout.
const FIRST_RETRANSMISSION: Duration = Duration::from_millis(250);

/// A kind of fault. Each is undone before the next, unless undoing it is twinat's job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL or SIGTERM, then a new agent.
    KillAgent,
    /// SIGSTOP, then SIGCONT.
    FreezeAgent,
    /// SIGKILL, then a new OpenVPN.
    KillOpenVpn,
    /// SIGSTOP, then SIGCONT.
    FreezeOpenVpn,
    /// `nft flush ruleset`.
    FlushRules,
    /// Any one [`Damage`] to the table.
    EditRules,
    /// An element of a map is pointed at another range.
    RedirectMap,
    /// One of twinat's routes is deleted.
    DeleteRoute,
    /// A tunnel device is deleted under OpenVPN, which is then restarted.
    DeleteDevice,
    /// A range is added, then removed.
    GoodReload,
    /// The config file is made invalid, then restored.
    BadReload,
    /// `conntrack -F`.
    FlushConntrack,
    /// Two ranges of one size trade places, and so aliases, at one end. Then they trade back.
    SwapPlan,
    /// The proxy writes and closes while the tunnel is stalled. Then conntrack is flushed.
    CloseThenFlush,
    /// The proxy writes and closes while the tunnel is stalled. Then the plan is swapped, which moves those aliases.
    CloseThenSwap,
}

impl Fault {
    /// Every kind.
    pub const ALL: [Self; 15] = [
        Self::KillAgent,
        Self::FreezeAgent,
        Self::KillOpenVpn,
        Self::FreezeOpenVpn,
        Self::FlushRules,
        Self::EditRules,
        Self::RedirectMap,
        Self::DeleteRoute,
        Self::DeleteDevice,
        Self::GoodReload,
        Self::BadReload,
        Self::FlushConntrack,
        Self::SwapPlan,
        Self::CloseThenFlush,
        Self::CloseThenSwap,
    ];

    pub(super) fn targets_the_table(self) -> bool {
        matches!(self, Self::FlushRules | Self::EditRules | Self::RedirectMap)
    }
}

/// The circumstances of one fault.
pub struct Strike<'a, 'lab> {
    pub lab: &'lab Lab,
    pub victim: &'a mut Member<'lab>,
    pub ha: bool,
    /// Whether the kernel refuses changes to the table.
    pub locked: bool,
    /// A random number that picks among the variants of a fault.
    pub choice: usize,
    /// How long the fault lasts.
    pub pause: Duration,
}

impl<'lab> Strike<'_, 'lab> {
    /// Returns the damage that it chose, for messages.
    pub fn inflict(mut self, fault: Fault) -> Option<Damage> {
        let (end, pause) = (self.victim.end, self.pause);
        let openvpns: Vec<&OpenVpn> = self.lab.clients_at(end).into_iter().chain(self.lab.servers()).collect();
        let openvpn = *self.pick(&openvpns);
        match fault {
            Fault::KillAgent => {
                let signal = *self.pick(&[Signal::SIGKILL, Signal::SIGTERM]);
                self.victim.agent.stop(signal);
                sleep(pause);
                self.victim.agent.restart(signal);
            }
            Fault::FreezeAgent => while_frozen(|signal| self.victim.agent.signal(signal), || sleep(pause)),
            Fault::KillOpenVpn => {
                openvpn.kill();
                sleep(pause);
                openvpn.restart();
            }
            Fault::FreezeOpenVpn => while_frozen(|signal| openvpn.signal(signal), || sleep(pause)),
            Fault::FlushRules => return Some(self.damage_table(&[Damage::Nft("flush ruleset".into())])),
            Fault::EditRules => return Some(self.damage_table(&self.victim.edits)),
            Fault::RedirectMap => return Some(self.damage_table(&self.victim.redirections)),
            Fault::DeleteRoute => {
                let damage = Damage::DeleteRoute(self.pick(&end.twinat_routes()).clone());
                let outcome = damage.inflict(end);
                // In HA the route may just have moved.
                assert!(outcome.succeeded() || self.ha, "{outcome:?}");
                return Some(damage);
            }
            Fault::DeleteDevice => {
                let (device, index) = if self.ha { ("tap", self.choice % 2) } else { ("tun", 0) };
                end.ip(&format!("link delete {device}{index}"));
                openvpns[index].restart();
            }
            Fault::GoodReload => {
                let [first, second] = SWAPPABLE_RANGES;
                self.set_nodes(&[first, second, &format!("10.251.{}.0/24", self.choice % 256)]);
                self.set_nodes(&SWAPPABLE_RANGES);
            }
            Fault::BadReload => self.reload_bad_settings(),
            Fault::FlushConntrack => drop(end.run("conntrack -F")),
            Fault::SwapPlan => {
                // These lose their aliases, so they may break. They must not follow them to another host.
                let _open = self.connect_to_swappable_targets().map(traffic::pulse);
                self.swap_nodes();
                // Half of the swaps are undone before the ends need have noticed them.
                if self.choice.is_multiple_of(2) {
                    self.victim.agent.wait_for_peer("mismatch");
                }
                sleep(pause);
                self.set_nodes(&SWAPPABLE_RANGES);
            }
            Fault::CloseThenFlush => self.close_under_stall(|_| drop(end.run("conntrack -F"))),
            Fault::CloseThenSwap => {
                self.close_under_stall(Self::swap_nodes);
                sleep(pause);
                self.set_nodes(&SWAPPABLE_RANGES);
            }
        }
        None
    }

    fn pick<'a, T>(&self, variants: &'a [T]) -> &'a T {
        &variants[self.choice % variants.len()]
    }

    fn damage_table(&self, damages: &[Damage]) -> Damage {
        self.victim.damage_table(self.pick(damages), self.locked, self.pause)
    }

    fn reload_bad_settings(&self) {
        let agent = &self.victim.agent;
        let reloads = agent.metrics().count("config_reloads_total", &[]);
        let bad = agent.settings().set("shoot-pods", "10.100.0.0/33").yaml();
        std::fs::write(agent.config_path(), bad).expect("writing the config file");
        agent.wait_for_count("config_reloads_total", &[], reloads + 1);
        std::fs::write(agent.config_path(), agent.settings().yaml()).expect("writing the config file");
    }

    fn set_nodes(&mut self, ranges: &[&str]) {
        self.victim.agent.reconfigure(|settings| settings.set("shoot-nodes", ranges.join(",")));
    }

    fn swap_nodes(&mut self) {
        self.set_nodes(&[SWAPPABLE_RANGES[1], SWAPPABLE_RANGES[0]]);
    }

    /// The seed end whose proxy takes part in the fault.
    fn seed(&self) -> &'lab End {
        if self.victim.end.side() == Side::Seed { self.victim.end } else { self.lab.seed() }
    }

    fn connect_to_swappable_targets(&self) -> [Connection; 2] {
        let proxy = self.seed().proxy().impatient();
        SWAPPABLE_TARGETS.map(|target| wait_for(&format!("a connection to {target}"), || proxy.connect(target).ok()))
    }

    /// Leaves closed sockets with unacknowledged data, and calls `then` before the tunnel moves again. The kernel
    /// retransmits that data with no gid.
    fn close_under_stall(&mut self, then: impl FnOnce(&mut Self)) {
        let (lab, connections) = (self.lab, self.connect_to_swappable_targets());
        let openvpns = if self.ha { lab.clients_at(self.seed()) } else { lab.servers().iter().collect() };
        while_frozen(
            |signal| openvpns.iter().for_each(|openvpn| openvpn.signal(signal)),
            || {
                let written = Instant::now();
                for mut connection in connections {
                    // The write fails if a change of path in HA has just reset the connection.
                    let outcome = connection.stream.write_all(b"last words");
                    assert!(outcome.is_ok() || self.ha, "{outcome:?}");
                }
                then(self);
                // The timeout doubles, so the next retransmission is at most this far away. A shoot end need not wait
                // for it: the first transmission is still in the tunnel.
                if self.victim.end.side() == Side::Seed {
                    sleep(written.elapsed() + FIRST_RETRANSMISSION);
                }
            },
        );
    }
}
