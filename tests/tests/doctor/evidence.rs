//! Faults that only real packets show for certain, and rules that look harmful but are not.

use std::io::Write;
use std::process::Stdio;

use twinat_lab::*;

use crate::*;

#[test]
fn a_rule_that_clears_the_conntrack_mark_is_named() {
    let (lab, _agents) = healthy(Lab::builder());
    let seed = lab.seed();
    for program in ["iptables-legacy", "iptables-nft"] {
        seed.run(&format!("{program} -t mangle -A PREROUTING -i tun0 -j CONNMARK --set-mark 2"));
        seed.proxy().assert_unreachable(NODE);
        let rule =
            format!("rule 1 of the chain PREROUTING in the {program} table mangle clears twinat's conntrack mark");
        let diagnosis = doctor(seed, &["--target", TARGET, "--timeout=300ms"]);
        diagnosis.assert("firewall", "fail", &[&rule]).assert("canary", "fail", &["its answer is stopped at this end"]);
        assert!(!diagnosis.assert_outcome("dropped", &[&rule]).0.to_string().contains("iroute"));

        diagnosis.apply_remedy("target", seed);
        seed.proxy().assert_reaches_shoot(NODE);
    }
    seed.run("iptables-nft -t mangle -I PREROUTING -i tun0 -j CONNMARK --set-xmark 2/0xff");
    seed.proxy().assert_reaches_shoot(NODE);
    doctor(seed, &[]).assert("firewall", "ok", &[]).assert("canary", "ok", &[]);
}

#[test]
fn a_drop_that_the_model_cannot_judge_is_found_by_a_trace_that_leaves_nothing() {
    let (lab, _agents) = healthy(Lab::builder());
    let seed = lab.seed();
    let plant = |hook: &str, rule: &str| {
        seed.nft(&format!(
            "table inet odd; delete table inet odd
             table inet odd {{ chain harmless {{ type filter hook {hook} priority 3; }};
                               chain dice {{ type filter hook {hook} priority 7; {rule} drop; }}; }}"
        ))
    };
    for (hook, rule, words) in [
        ("output", "ip daddr 242.0.0.0/8 numgen inc mod 2 <= 1", "it is stopped at this end, in the output hook"),
        ("input", "ip saddr 242.0.0.0/8 numgen inc mod 2 <= 1", "its answer is stopped at this end, in the input hook"),
    ] {
        plant(hook, rule);
        seed.proxy().assert_unreachable(NODE);
        let tables = seed.run("nft list tables");
        let diagnosis = doctor(seed, &[]);
        diagnosis.assert_only_failure(
            "canary",
            &["10.250.8.0/22", words, "by the chain dice in the nftables table inet odd"],
        );
        assert!(!diagnosis.field("canary", "detail").contains("harmless"));
        diagnosis.assert("firewall", "warn", &["may drop"]);
        assert_eq!(seed.run("nft list tables"), tables);
    }
    plant("output", "numgen inc mod 2 > 1");
    seed.proxy().assert_reaches_shoot(NODE);
    Diagnosis::after_a_cure(|| doctor(seed, &[])).assert_healthy();
}

#[test]
fn kube_proxys_drop_of_marked_packets_draws_no_warning() {
    let (lab, _agents) = healthy(Lab::builder());
    let rules = "-N KUBE-FIREWALL\n-A KUBE-FIREWALL -m mark --mark 0x8000/0x8000 -j DROP\n\
                 -A INPUT -j KUBE-FIREWALL\n-A OUTPUT -j KUBE-FIREWALL\n-A FORWARD -j KUBE-FIREWALL";
    for end in [lab.seed(), lab.shoot()] {
        for program in ["iptables-legacy", "iptables-nft"] {
            end.feed(&format!("{program}-restore"), &format!("*filter\n{rules}\nCOMMIT\n")).success();
        }
        doctor(end, &[]).assert_healthy();
    }
    lab.shoot().run("iptables-nft -t mangle -A PREROUTING -i tun0 -j MARK --or-mark 0x8000");
    lab.seed().proxy().assert_unreachable(NODE);
    doctor(lab.shoot(), &[]).assert("firewall", "fail", &["rule 1 of the chain KUBE-FIREWALL"]);
}

#[test]
fn a_sidecars_redirect_is_named_and_no_port_is_called_closed() {
    let (lab, _agents) = healthy(Lab::builder().networks(Networks::overlapping().dual_stack()));
    for (end, program, target) in [
        (lab.seed(), "iptables-legacy", "242.0.1.1:7000"),
        (lab.seed(), "ip6tables-nft", "[2001:db8:3::9]:7000"),
        (lab.shoot(), "iptables-nft", TARGET),
    ] {
        end.run(&format!("{program} -t nat -A OUTPUT -p tcp --dport 7000 -j REDIRECT --to-ports 15001"));
        let rule = format!("rule 1 of the chain OUTPUT in the {program} table nat redirects");
        let diagnosis = doctor(end, &["--target", target]);
        diagnosis.assert_outcome("not-translated", &[":15001", &rule]).assert("foreign-nat", "fail", &[&rule]);
        diagnosis.apply_remedy("foreign-nat", end);
        doctor(end, &["--target", target]).assert_outcome("connected", &[]).assert("foreign-nat", "ok", &[]);
    }
}

#[test]
fn a_firewall_that_blocks_loopback_too_is_named() {
    let (lab, _agents) = healthy(Lab::builder());
    let seed = lab.seed();
    seed.run("iptables-nft -A INPUT -i wan0 -j ACCEPT");
    seed.run("iptables-nft -P INPUT DROP");
    let policy = "the policy of the chain INPUT in the iptables-nft table filter";
    doctor(seed, &["--agent", "127.0.0.1:9470"]).assert("firewall", "warn", &[policy, "on loopback"]);

    let diagnosis = doctor(seed, &[]);
    diagnosis.assert("agent", "ok", &[]).assert("firewall", "fail", &[policy, "the answer from", "on loopback"]);
    diagnosis.apply_remedy("firewall", seed);
    Diagnosis::after_a_cure(|| doctor(seed, &["--agent", "127.0.0.1:9470"])).assert_healthy();
}

#[test]
fn a_host_firewall_at_the_shoot_end_only_keeps_the_canaries_out() {
    let (lab, agents) = healthy(Lab::builder());
    lab.shoot().run("iptables-legacy -A INPUT -i tun0 -j DROP");
    lab.seed().proxy().assert_reaches_shoot(NODE);
    assert_eq!(doctor(lab.seed(), &[]).assert("canary", "warn", &["takes no canaries"]).named("fail"), [""; 0]);
    let diagnosis = doctor(lab.shoot(), &[]);
    diagnosis.assert("firewall", "warn", &["drops the canaries", "--dport 9471"]).apply_remedy("firewall", lab.shoot());
    agents.seeds[0].wait_for_canaries();
    Diagnosis::after_a_cure(|| doctor(lab.seed(), &[])).assert_healthy();
}

#[test]
fn the_fix_for_a_table_with_an_owner_can_be_run() {
    let (lab, _agents) = healthy(Lab::builder());
    let shoot = lab.shoot();
    let mut owner = shoot.command("nft").arg("-i").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let table =
        "add table inet fw { flags owner; chain gate { type filter hook forward priority 0; policy drop; }; }\n";
    owner.stdin.as_mut().unwrap().write_all(table.as_bytes()).unwrap();
    wait_until("the table", || shoot.run("nft list tables").contains("inet fw"));
    lab.seed().proxy().assert_unreachable(NODE);
    assert!(!shoot.try_nft("insert rule inet fw gate accept").succeeded());

    let diagnosis = doctor(shoot, &[]);
    diagnosis
        .assert_only_failure("firewall", &["the chain gate", &format!("kill {}  # only nft may change", owner.id())]);
    diagnosis.apply_remedy("firewall", shoot);
    owner.wait().unwrap();
    lab.seed().proxy().assert_reaches_shoot(NODE);
}

#[test]
fn with_ipv6_seed_pods_only_ipv4_is_said_not_to_cross() {
    let lab = Lab::builder().networks(Networks::overlapping().dual_stack()).build();
    let agents = lab.start_agents_with(|agent| agent.set("seed-pods", "2001:db8:5eed::/64"));
    agents.seeds[0].wait_for_canaries();
    lab.seed().proxy().assert_reaches_shoot("2001:db8:3::9");
    lab.seed().proxy().assert_unreachable(NODE);
    let diagnosis = doctor(lab.seed(), &[]);
    diagnosis.assert(
        "seed-address",
        "warn",
        &["only IPv4 cannot cross", "none of the seed's pod ranges is an IPv4 one"],
    );
    assert_eq!(diagnosis.assert("canary", "ok", &[]).named("fail"), [""; 0], "{:#}", diagnosis.0);
}
