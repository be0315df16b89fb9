//! Other programs' drops. Real traffic is the judge of what doctor makes of their rules.

use twinat_lab::*;

use crate::*;

const IPTABLES: [&str; 2] = ["iptables-legacy", "iptables-nft"];

#[test]
fn a_forward_drop_is_named_never_edited_and_cured_by_the_remedy() {
    let (lab, _agents) = healthy(Lab::builder().networks(Networks::overlapping().dual_stack()));
    let shoot = lab.shoot();
    let nft =
        "nft add table inet fw\nnft add chain inet fw gate '{ type filter hook forward priority 10; policy drop; }'";
    let by_iptables = |program: &str, target| {
        (format!("{program} -P FORWARD DROP"), format!("the chain FORWARD in the {program} table filter"), target)
    };
    for (plant, name, target) in [
        (nft.into(), "the chain gate in the nftables table inet fw".into(), NODE),
        by_iptables("iptables-legacy", NODE),
        by_iptables("iptables-nft", NODE),
        by_iptables("ip6tables-legacy", "2001:db8:3::9"),
        by_iptables("ip6tables-nft", "2001:db8:3::9"),
    ] {
        shoot.feed("sh -e", &plant).success();
        lab.seed().proxy().assert_unreachable(target);
        let rules = || (shoot.ruleset(), shoot.run("iptables-legacy -S"), shoot.run("ip6tables-legacy -S"));
        let (before, diagnosis) = (rules(), doctor(shoot, &[]));
        assert_eq!(rules(), before);

        diagnosis.assert_only_failure("firewall", &["the policy of", &name]).apply_remedy("firewall", shoot);
        lab.seed().proxy().assert_reaches_shoot(target);
        Diagnosis::after_a_cure(|| doctor(shoot, &[])).assert_healthy();
    }
}

#[test]
fn drops_at_the_seed_end_are_named_too() {
    let (lab, _agents) = healthy(Lab::builder());
    let seed = lab.seed();
    for (rule, words) in [
        ("-A OUTPUT -d 242.0.0.0/8 -m owner --gid-owner 31415 -j REJECT", "chain OUTPUT"),
        ("-t mangle -A OUTPUT -d 10.250.0.0/16 -j DROP", "table mangle"),
        ("-A INPUT -s 242.0.0.0/8 -j DROP", "the answer from"),
    ] {
        seed.run(&format!("iptables-legacy {rule}"));
        seed.proxy().assert_unreachable(NODE);
        let diagnosis = doctor(seed, &["--target", TARGET, "--timeout=200ms"]);
        diagnosis.assert("target", "fail", &["dropped at this end", words]);
        diagnosis.assert("firewall", "fail", &[words]).apply_remedy("firewall", seed);
        seed.proxy().assert_reaches_shoot(NODE);
    }
    seed.run("iptables-legacy -P FORWARD DROP");
    doctor(seed, &[]).assert("firewall", "warn", &["another seed pod's connection"]);
}

#[test]
fn its_verdict_on_iptables_rules_is_the_kernels() {
    let docker = "-P FORWARD DROP; -N USER; -A USER -j RETURN; -A FORWARD -j USER; \
                  -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT; -A FORWARD -i docker0 -j ACCEPT";
    let established = "-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT";
    let cases = [
        (docker.into(), false),
        (format!("{docker}; -I USER -i tun+ -j ACCEPT"), false),
        (format!("{docker}; -I USER -i tun+ -j ACCEPT; {established}"), true),
        ("-P FORWARD DROP; -A FORWARD -m conntrack --ctstate DNAT -j ACCEPT".into(), true),
        (
            format!("-P FORWARD DROP; {established}; -A FORWARD -p tcp -m multiport --dports 22,6990:7010 -j ACCEPT"),
            true,
        ),
        (
            format!("-P FORWARD DROP; {established}; -A FORWARD -p tcp -m multiport --dports 22,7001:7010 -j ACCEPT"),
            false,
        ),
        ("-A FORWARD -m state --state INVALID -j DROP; -A FORWARD -p udp -j DROP; -A FORWARD -f -j DROP".into(), true),
        ("-A FORWARD -m comment --comment why; -A FORWARD -p tcp --syn --dport 7000 -j REJECT".into(), false),
        ("-A FORWARD -i tun0 -p tcp ! --dport 7000 -j DROP".into(), true),
        ("-A FORWARD -s 241.0.0.0/8 ! -d 10.250.8.0/23 -j DROP".into(), true),
        ("-A FORWARD -s 241.0.0.0/8 ! -d 10.250.10.0/23 -j DROP".into(), false),
        ("-N A; -N B; -A FORWARD -j A; -A A -g B; -A A -j DROP; -A B -i eth9 -j DROP".into(), true),
        ("-N A; -N B; -A FORWARD -j A; -A A -j B; -A A -j DROP; -A B -i eth9 -j DROP".into(), false),
    ];
    let bench = Bench::new();
    for program in IPTABLES {
        for (commands, passes) in &cases {
            let script: String = commands.split("; ").map(|command| format!("{command}\n")).collect();
            bench
                .shoot
                .feed(&format!("{program}-restore"), &format!("*filter\n:FORWARD ACCEPT\n{script}COMMIT\n"))
                .success();
            bench.assert_verdict(*passes, &format!("{program}: {commands}"));
        }
        bench.shoot.feed(&format!("{program}-restore"), "*filter\n:FORWARD ACCEPT\nCOMMIT\n").success();
    }
}

#[test]
fn its_verdict_on_nftables_rules_is_the_kernels() {
    let bench = Bench::new();
    for (hook, rules, passes) in [
        (
            "forward",
            "ct state vmap { established : accept, invalid : drop }; iifname { \"tun0\", \"x\" } goto open; drop",
            true,
        ),
        ("forward", "ct state vmap { established : accept, new : goto shut }", false),
        ("forward", "ct state vmap { established : accept, * : drop }", false),
        ("forward", "ct state established,related accept; ct status dnat accept; reject", true),
        ("forward", "ip daddr { 10.250.8.0/24, 10.250.9.2-10.250.9.9, 192.0.2.0/24 } drop", true),
        ("forward", "ip daddr { 10.250.8.0/24, 10.250.9.0-10.250.9.1, 250.0.0.0-255.255.255.255 } drop", false),
        ("forward", "ip saddr { 192.0.2.1, 241.0.0.0-255.255.255.255 } counter drop", false),
        ("forward", "ip daddr != { 10.250.9.1, 241.0.0.0/8 } drop", true),
        ("forward", "ip daddr . tcp dport { 10.96.0.9 . 53, 10.96.0.8 . 7000 } drop; meta mark @none drop", true),
        ("forward", "tcp dport > 7000 tcp sport != 7000 drop; tcp dport 1-6999 tcp sport != 7000 drop", true),
        ("forward", "oif \"eth0\" tcp dport >= 7000 jump shut", false),
        ("forward", "meta nfproto ipv6 drop; ip6 saddr ::/1 drop; iifname \"tap*\" drop; tcp flags rst drop", true),
        ("forward", "iifname \"tu*\" jump { ip protocol tcp drop; }", false),
        ("prerouting priority -300", "ip daddr 10.250.9.1 drop", true),
        ("prerouting priority -99", "ip daddr 10.250.9.1 drop", false),
        ("postrouting priority 100", "ip saddr 242.0.0.0/8 drop", true),
        ("postrouting priority 101", "ip saddr 242.0.0.0/8 drop", false),
    ] {
        let hook = if hook.contains(' ') { hook.into() } else { format!("{hook} priority 0") };
        bench.shoot.nft(&format!(
            "table inet fw; delete table inet fw
             table inet fw {{
                 set none {{ type mark; }}
                 chain open {{ accept; }}
                 chain shut {{ drop; }}
                 chain gate {{ type filter hook {hook}; {}; }}
             }}",
            rules.replace("; ", "\n")
        ));
        bench.assert_verdict(passes, rules);
    }
    bench.shoot.nft("table inet fw { flags dormant; }");
    bench.assert_verdict(true, "a dormant table");
}

#[test]
fn a_drop_that_depends_on_more_than_it_can_tell_is_a_warning() {
    let bench = Bench::new();
    bench.shoot.run("iptables-legacy -A FORWARD -j LOG");
    bench.shoot.run("iptables-legacy -A FORWARD -m limit --limit 1/s -j DROP");
    doctor_with(&bench.shoot.agent(), &[]).assert("firewall", "warn", &["rule 2 of the chain FORWARD", "may drop"]);
}

#[test]
fn a_chains_name_reaches_neither_the_terminal_nor_the_shell() {
    let bench = Bench::new();
    let chain = r#"{"family": "ip", "table": "fw", "name": "a';b\u001b[2J", "type": "filter", "hook": "forward", "prio": 0, "policy": "drop"}"#;
    let table = r#"{"family": "ip", "name": "fw"}"#;
    bench
        .shoot
        .feed("nft -j -f -", &format!(r#"{{"nftables": [{{"table": {table}}}, {{"chain": {chain}}}]}}"#))
        .success();
    let text = bench.shoot.agent().run(&["doctor"]).stdout;
    assert!(text.contains(r"chain a';b\u{1b}[2J in"), "{text}");
    assert!(text.contains(r"fw 'a'\'';b\u{1b}[2J' iifname") && !text.contains('\x1b'), "{text}");
}

/// A shoot end, with the test as its tunnel.
struct Bench {
    shoot: Bare,
    tun: Tun,
    port: std::cell::Cell<u16>,
}

impl Bench {
    fn new() -> Self {
        let shoot = Bare::shoot();
        let tun = shoot.tun();
        shoot.agent().once().success();
        Bench { shoot, tun, port: 40_000.into() }
    }

    /// Whether a SYN to the target is answered is `passes`, and doctor says so with certainty.
    #[track_caller]
    fn assert_verdict(&self, passes: bool, rules: &str) {
        let port = self.port.replace(self.port.get() + 1);
        self.tun.send(&packet::syn(socket_address("241.100.0.1", port), socket_address("242.0.1.1", ECHO_PORT)));
        let is_answer = |packet: &Captured| packet.tcp().is_some_and(|tcp| tcp.syn() && tcp.destination_port() == port);
        assert_eq!(
            self.tun.receive(if passes { patience() } else { brief() / 8 }, is_answer).is_some(),
            passes,
            "{rules}"
        );

        let diagnosis = doctor_with(&self.shoot.agent(), &["--target", TARGET]);
        let detail = diagnosis.field("firewall", "detail");
        let verdicts: Vec<_> =
            detail.lines().filter(|line| line.contains(TARGET)).map(|line| line.contains(" drops ")).collect();
        assert!(verdicts.is_empty() == passes && !verdicts.contains(&false), "{rules}\n{detail}");
    }
}
