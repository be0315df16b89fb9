//! Every line of output in docs/troubleshooting.md is one that the binary prints, in the situation described there.

use regex::Regex;
use twinat_lab::kube::repository;
use twinat_lab::*;

use crate::*;

/// What differs from run to run, or from kernel to kernel.
const VARYING: [&str; 10] = [
    r":[3-6]\d{4}\b",
    r"20\d\d-\S+Z",
    r"(\d+m )?\d+m?s ago",
    r"[\d.]+ (B|KiB|MiB|ms)\b",
    r"\d+ of \d+ entries",
    r"\d+ unmapped-source",
    r"\d+ rules in \d+ chains",
    r"tap1@\S+( up, round trip).*",
    r"(can|but cannot) lock the table.*",
    r"^Lock .*",
];

/// Plants the fault that a section describes, and returns the end at which its commands are run.
fn stage<'a>(section: &str, lab: &'a Lab, agents: &mut Agents, keep: &mut Vec<Host>) -> &'a End {
    let (seed, shoot) = (lab.seed(), lab.shoot());
    let swapped = |settings: Settings| settings.set("shoot-nodes", "10.250.9.0/24,10.250.8.0/24");
    let in_order = |settings: Settings| settings.set("shoot-nodes", "10.250.8.0/24,10.250.9.0/24");
    match section {
        "The far end is lost" => agents.seeds[0].wait_for_reachable(false),
        "`kubectl logs`, `exec` or a webhook times out" => {
            lab.shoot_hosts().run("iptables-nft -A INPUT -d 10.250.9.1 -j DROP");
        }
        "The shoot end gets the packets and passes none on" => {
            shoot.run("iptables-legacy -P FORWARD DROP");
            return shoot;
        }
        "A part of a range cannot be reached" => {
            shoot.ip("route add 10.250.9.0/24 dev tun0");
            return shoot;
        }
        "Nothing connects, though both ends agree" => {
            seed.run("iptables-legacy -t mangle -A PREROUTING -i tun0 -j CONNMARK --set-mark 2");
        }
        "Other hosts cannot use the seed end" => {
            keep.push(lab.add_seed_pod().0);
            seed.set_forwarding(false);
        }
        "Connections to some ranges are refused at once" => {
            agents.seeds[0].reconfigure(in_order);
            agents.shoots[0].reconfigure(swapped);
            wait_until("the refusal", || agents.seeds[0].status()["peer"]["refused"][0] == "242.0.0.0/23");
        }
        "`unmapped-source` drops grow" => {
            keep.push(Host::new("stranger"));
            seed.attach("lan0", &keep[0], &[ip("192.0.2.7")]);
            keep[0].client().assert_unreachable("242.0.1.1");
        }
        "The tunnel is down" => lab.servers()[0].kill(),
        "One path of several is down" => {
            lab.set_server_cut_off(0, true);
            wait_until("two paths to go down", || agents.seeds[0].metrics().count("path_up", &[]) == 2);
        }
        "twinat and vpn2 share a pod, and disagree" => {
            agents.seeds[0].reconfigure(in_order);
            let theirs = Networks::new("10.100.0.0/16", "10.100.0.0/16", "10.96.0.0/20", "10.250.9.0/24,10.250.8.0/24");
            Vpn2::new(Side::Seed, &theirs).install_rules(seed, Iptables::Legacy);
        }
        "Something else uses 240.0.0.0/4" => drop(seed.ip("address add 242.9.0.1/32 dev eth0")),
        "OpenVPN uses data channel offload" => {
            seed.ip("route add 242.0.0.0/8 via 10.8.0.2 dev tun0 onlink metric 100");
        }
        "`status`" | "`doctor`" => {}
        "`flows`" => {
            seed.proxy().ask_udp("10.96.0.10", b"hello").unwrap();
            std::mem::forget(seed.proxy().connect(NODE).unwrap());
        }
        _ => panic!("no situation is known for the section {section:?}"),
    }
    seed
}

/// A command, and the lines that are shown for it.
type Example = (String, Vec<String>);

/// The sections that show output, by their titles.
fn sections() -> Vec<(String, Vec<Example>)> {
    let text = std::fs::read_to_string(repository("docs/troubleshooting.md")).unwrap();
    let block = Regex::new(r"(?s)```console\n\$ twinat ([^\n]*)\n(.*?)```").unwrap();
    let sections = text.split("\n#").map(|section| {
        let title = section.lines().next().unwrap().trim_start_matches(['#', ' ']).to_owned();
        let blocks = block.captures_iter(section).map(|found| (found[1].to_owned(), normalized(&found[2])));
        (title, blocks.collect::<Vec<_>>())
    });
    let sections: Vec<_> = sections.filter(|(_, blocks)| !blocks.is_empty()).collect();
    assert_eq!(sections.iter().map(|(_, blocks)| blocks.len()).sum::<usize>(), text.matches("```console").count());
    sections
}

fn normalized(text: &str) -> Vec<String> {
    let varying = Regex::new(&VARYING.join("|")).unwrap();
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.map(|line| varying.replace_all(&line, "*").into_owned()).collect()
}

#[test]
fn the_output_in_the_manual_is_the_binarys() {
    for (section, blocks) in sections() {
        let lab = match section.as_str() {
            "The far end is lost" => Lab::builder().iroutes("iroute 244.0.0.0 255.0.0.0\niroute 243.0.0.0 255.0.0.0"),
            "One path of several is down" => Lab::builder().ha(),
            _ => Lab::builder(),
        };
        let lab = lab.build();
        let mut agents = lab.start_agents_with(|agent| agent.set("path-misses", 20).config_file());
        agents.seeds[0].wait_for_peer("agree");
        let mut hosts = Vec::new();
        let end = stage(&section, &lab, &mut agents, &mut hosts);
        for (command, lines) in blocks {
            let start = std::time::Instant::now();
            // The agent may still be taking the fault in.
            loop {
                let printed = end.twinat(command.split(' ')).stdout;
                let known = normalized(&printed);
                let Some(missing) = lines.iter().find(|line| !known.contains(line)) else { break };
                assert!(
                    start.elapsed() < patience(),
                    "{section}: `twinat {command}` does not print\n{missing}\nbut\n{printed}"
                );
            }
        }
    }
}
