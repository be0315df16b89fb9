//! The kinds of fault at a site's gateway, and how each is inflicted.

use std::thread::sleep;
use std::time::Duration;

use super::traffic::{ALLOW, CHANGING_SITE, changing_site};
use crate::chaos::member::{Member, while_frozen};
use crate::sites::{Gateway, Site, SitesFile, SitesLab};
use crate::{Damage, Signal};

/// A kind of fault. Each is undone before the next, unless undoing it is twinat's job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL or SIGTERM, then a new agent.
    KillAgent,
    /// SIGSTOP, then SIGCONT.
    FreezeAgent,
    /// SIGKILL to a gateway's OpenVPN and wireguard-go, then new ones.
    KillVpn,
    /// SIGSTOP, then SIGCONT.
    FreezeVpn,
    /// `nft flush ruleset`.
    FlushRules,
    /// Any one [`Damage`] to the table.
    EditRules,
    /// An alias is pointed at another of its site's networks.
    RedirectMap,
    /// One of twinat's routes is deleted.
    DeleteRoute,
    /// `conntrack -F`.
    FlushConntrack,
    /// A site and a rule for it are added, then removed.
    AddSite,
    /// A site gets another alias, then its own again.
    ChangeSite,
    /// A site is removed, then added again.
    RemoveSite,
    /// The config file is made invalid, then restored.
    BadReload,
}

impl Fault {
    /// Every kind.
    pub const ALL: [Self; 13] = [
        Self::KillAgent,
        Self::FreezeAgent,
        Self::KillVpn,
        Self::FreezeVpn,
        Self::FlushRules,
        Self::EditRules,
        Self::RedirectMap,
        Self::DeleteRoute,
        Self::FlushConntrack,
        Self::AddSite,
        Self::ChangeSite,
        Self::RemoveSite,
        Self::BadReload,
    ];

    pub(super) fn targets_the_table(self) -> bool {
        matches!(self, Self::FlushRules | Self::EditRules | Self::RedirectMap)
    }

    /// Whether the alias of the changing site is in no file for a while, and so is an ordinary address.
    pub(super) fn withdraws_an_alias(self) -> bool {
        matches!(self, Self::ChangeSite | Self::RemoveSite)
    }
}

/// The circumstances of one fault.
pub struct Strike<'a, 'lab> {
    pub lab: &'lab SitesLab,
    pub members: &'a mut [Member<'lab, Gateway>],
    /// The position of the member that it hits.
    pub victim: usize,
    /// Whether the kernel refuses changes to the table.
    pub locked: bool,
    /// A random number that picks among the variants of a fault.
    pub choice: usize,
    /// How long the fault lasts.
    pub pause: Duration,
}

impl Strike<'_, '_> {
    /// Returns the damage that it chose, for messages.
    pub fn inflict(self, fault: Fault) -> Option<Damage> {
        let (member, pause, file) = (&self.members[self.victim], self.pause, self.lab.file());
        let gateway = member.end;
        let damage_table = |damages: &[Damage]| Some(member.damage_table(self.pick(damages), self.locked, pause));
        match fault {
            Fault::KillAgent => {
                let signal = *self.pick(&[Signal::SIGKILL, Signal::SIGTERM]);
                let agent = &mut self.members[self.victim].agent;
                agent.stop(signal);
                sleep(pause);
                agent.restart(signal);
            }
            Fault::FreezeAgent => while_frozen(|signal| member.agent.signal(signal), || sleep(pause)),
            Fault::KillVpn => {
                gateway.kill_vpn();
                sleep(pause);
                self.lab.restart_vpn(&gateway.site().name);
            }
            Fault::FreezeVpn => while_frozen(|signal| gateway.signal_vpn(signal), || sleep(pause)),
            Fault::FlushRules => return damage_table(&[Damage::Nft("flush ruleset".into())]),
            Fault::EditRules => return damage_table(&member.edits),
            Fault::RedirectMap => {
                // The first networks are translated by rules of their own, ahead of the map.
                let rule = format!("ip daddr {} dnat ip prefix to 192.168.2.0/24", gateway.site().alias);
                return damage_table(&[Damage::Nft(format!("insert rule inet twinat admitted {rule}"))]);
            }
            Fault::DeleteRoute => {
                let damage = Damage::DeleteRoute(self.pick(&gateway.twinat_routes()).clone());
                damage.inflict(gateway).success();
                return Some(damage);
            }
            Fault::FlushConntrack => drop(gateway.run("conntrack -F")),
            // Its name sorts first, so every other site's position changes.
            Fault::AddSite => {
                let site = Site::agent("abel", &format!("10.205.{}.0/24", self.choice % 256));
                self.reload_and_undo(&file.with(site).allow(&format!("- {{from: abel, to: acme}}{ALLOW}")));
            }
            Fault::ChangeSite => self.reload_and_undo(&file.with(changing_site("10.206.1.0/24"))),
            Fault::RemoveSite => self.reload_and_undo(&file.without(CHANGING_SITE)),
            Fault::BadReload => {
                let reloads = member.agent.metrics().count("config_reloads_total", &[]);
                let overlapping = file.clone().with(changing_site("10.201.1.0/24"));
                gateway.write_config(self.pick(&[overlapping, file.clone().allow("- {from: nobody, to: noc}")]));
                member.agent.wait_for_count("config_reloads_total", &[], reloads + 1);
                gateway.write_config(&file);
            }
        }
        None
    }

    fn pick<'a, T>(&self, variants: &'a [T]) -> &'a T {
        &variants[self.choice % variants.len()]
    }

    /// The file reaches the victim first, and then none, some or all of the other gateways that it names.
    fn reload_and_undo(&self, file: &SitesFile) {
        let from_the_victim = self.members.iter().cycle().skip(self.victim).take(self.members.len());
        let named = from_the_victim.filter(|member| file.sites.iter().any(|site| site.name == member.end.site().name));
        let reached: Vec<_> = named.take(1 + self.choice % self.members.len()).collect();
        reached.iter().for_each(|member| member.end.reload(&member.agent, file));
        sleep(self.pause);
        reached.iter().for_each(|member| member.end.reload(&member.agent, &self.lab.file()));
    }
}
