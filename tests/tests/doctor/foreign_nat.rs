//! Other programs' NAT, vpn2's among it.

use twinat_lab::*;

use crate::*;

fn nat_chain(hook: &str, priority: i32, rule: &str) -> String {
    format!(
        "table ip cni; delete table ip cni; table ip cni {{ chain early {{ type nat hook {hook} priority {priority}; {rule}; }}; }}"
    )
}

#[test]
fn nat_ahead_of_ours_fails_and_behind_it_is_fine() {
    let (lab, _agents) = healthy(Lab::builder());
    for (end, hook, standard, rule) in [
        (lab.seed(), "postrouting", 100, "oifname \"tun0\" meta l4proto tcp snat to 192.0.2.1"),
        (lab.seed(), "output", -100, "ip daddr 10.250.8.0/22 dnat to 10.100.9.9"),
        (lab.shoot(), "prerouting", -100, "ip daddr 242.0.0.0/8 dnat to 192.0.2.1"),
    ] {
        end.nft(&nat_chain(hook, standard - 10, rule));
        assert!(!lab.seed().proxy().impatient().ask(NODE).is_ok_and(|greeting| greeting.host == "shoot"));
        let words = ["rule 1 of the chain early in the nftables table ip cni", &format!("the standard {standard}")];
        doctor(end, &[]).assert_only_failure("foreign-nat", &words);

        end.nft(&nat_chain(hook, standard, rule));
        lab.seed().proxy().assert_reaches_shoot(NODE);
        Diagnosis::after_a_cure(|| doctor(end, &[])).assert_healthy();
    }
    for rule in ["masquerade", "ip daddr 192.0.2.0/24 snat to 192.0.2.1"] {
        lab.shoot().nft(&nat_chain("postrouting", 90, rule));
        lab.seed().proxy().assert_reaches_shoot(NODE);
        Diagnosis::after_a_cure(|| doctor(lab.shoot(), &[])).assert_healthy();
    }
}

#[test]
fn a_connection_that_is_kept_out_of_conntrack_fails() {
    let (lab, _agents) = healthy(Lab::builder());
    for program in ["iptables-legacy", "iptables-nft"] {
        lab.shoot().run(&format!("{program} -t raw -A PREROUTING -i tun0 -j CT --notrack"));
        lab.seed().proxy().assert_unreachable(NODE);
        let diagnosis = doctor(lab.shoot(), &[]);
        diagnosis
            .assert_only_failure("foreign-nat", &["table raw", "out of conntrack"])
            .apply_remedy("foreign-nat", lab.shoot());
        lab.seed().proxy().assert_reaches_shoot(NODE);
    }
}

#[test]
fn vpn2s_rules_are_fine_when_they_map_as_ours_and_fail_when_they_differ() {
    let networks = |nodes| Networks::new("10.100.0.0/16", "10.100.0.0/16", "10.96.0.0/20", nodes);
    let (ours, reversed) = (networks("10.250.8.0/24,10.250.9.0/24"), networks("10.250.9.0/24,10.250.8.0/24"));
    for (side, iptables) in
        [Side::Seed, Side::Shoot].into_iter().flat_map(|side| [(side, Iptables::Legacy), (side, Iptables::Nft)])
    {
        let end = Bare::new(side, &ours);
        let _tun = end.tun();
        end.agent().once().success();
        let mut vpn2 = Vpn2::new(side, &ours);
        // The real one matches the whole pool of seed aliases.
        vpn2.rules.iter_mut().for_each(|(_, rule)| *rule = rule.replace("-d 241.100.0.0/16", "-d 241.0.0.0/8"));
        vpn2.install_rules(&end, iptables);
        let count = if side == Side::Seed { "its 6 rules" } else { "its 8 rules" };
        let diagnosis = doctor_with(&end.agent(), &[]);
        assert_eq!(diagnosis.assert("vpn2", "ok", &[count, iptables.program()]).named("warn"), ["agent", "peer"]);

        let without_nodes = end.agent().change(|settings| settings.unset("shoot-nodes"));
        doctor_with(&without_nodes, &[]).assert("vpn2", "fail", &["242.0.0.0, which twinat does not map"]);

        end.run(&format!("{} -t nat -F", iptables.program()));
        Vpn2::new(side, &reversed).install_rules(&end, iptables);
        let words = ["turns 10.250.9.0 into 242.0.0.0, which twinat takes for 10.250.8.0", iptables.program()];
        let diagnosis = doctor_with(&end.agent(), &[]);
        diagnosis.assert_only_failure("vpn2", &words);
        assert_eq!(diagnosis.field("vpn2", "detail").contains("makes 10.250.9.0 of 242.0.0.0"), side == Side::Shoot);
    }
}
