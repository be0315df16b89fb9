//! Where nothing is wrong, doctor says nothing is, and leaves it so.

use twinat_lab::*;

use crate::*;

#[test]
fn a_healthy_lab_has_no_warning() {
    let dual_stack = || Networks::overlapping().dual_stack();
    for builder in [
        Lab::builder(),
        Lab::builder().networks(dual_stack()),
        Lab::builder().ha().networks(dual_stack()),
        Lab::builder().ha_over(Family::V4).networks(Networks::disjoint()),
    ] {
        let (lab, _agents) = healthy(builder);
        let seed = doctor(lab.seed(), &["--target", TARGET]);
        seed.assert_healthy().assert("target", "ok", &["connected"]);
        doctor(lab.shoot(), &[]).assert_healthy();
    }
}

#[test]
fn a_gardener_pod_with_vpn2s_rules_and_only_net_admin_has_no_warning() {
    let lab = Lab::builder().build();
    let ends = [lab.shoot(), lab.seed()].map(|end| {
        end.install_vpn2(Iptables::Legacy);
        let agent = end.agent().vpn2_environment(end.side(), lab.networks(), false);
        let agent = agent.through("setpriv --bounding-set -all,+net_admin");
        (agent.clone().start(), agent)
    });
    for (running, agent) in &ends {
        running.wait_for_peer("agree");
        doctor_with(agent, &["--target", TARGET]).assert_healthy().assert("vpn2", "ok", &["iptables-legacy table nat"]);
    }
}

#[test]
fn it_changes_nothing_and_runs_no_other_program() {
    for end in [Bare::seed(), Bare::shoot()] {
        let _tun = end.tun();
        let state = || {
            let legacy = end.run("cat /proc/net/ip_tables_names /proc/net/ip6_tables_names");
            let rules = (end.run("nft list tables"), end.twinat_table());
            (end.nft_generation(), (rules, end.routes(), legacy, end.run("sysctl -a -r forward|rp_filter")))
        };
        let agent = end.agent().envs([("PATH", "/nowhere")]);
        let before = state();
        doctor_with(&agent, &[]).assert("rules", "fail", &["the table is missing"]).assert("kernel", "ok", &[]);
        assert_eq!(state(), before);

        agent.once().success();
        let before = state();
        assert_eq!(doctor_with(&agent, &[]).named("warn"), ["agent", "peer"]);
        assert_eq!(state(), before);

        // The trace of a connection that fails takes a transaction, and leaves nothing.
        assert_eq!(doctor_with(&agent, &["--target", TARGET, "--timeout=50ms"]).named("warn"), ["agent", "peer"]);
        assert_eq!(state().1, before.1);
    }
}

#[test]
fn the_table_shows_each_check_with_its_remedy() {
    let shoot = Bare::shoot();
    let _agent = shoot.agent().start();
    let outcome = shoot.twinat(["doctor"]);
    assert_eq!(outcome.code, Some(1));
    for line in
        ["ok    capabilities  this process has", "fail  tunnel        there is no device tun0", "fix:  start the VPN"]
    {
        assert!(outcome.stdout.contains(line), "{}", outcome.stdout);
    }
    assert!(outcome.stdout.ends_with(" warn, 1 fail\n") && !outcome.stdout.contains('\x1b'), "{}", outcome.stdout);
}
