//! Connections are counted by mapping, or by class in a large plan, and a reload may switch between the two.

use std::net::Ipv4Addr;

use twinat_lab::*;

#[test]
fn counts_survive_a_reload_and_follow_the_size_of_the_plan() {
    let lab = Lab::builder().build();
    let mut agents = lab.start_agents_with(AgentBuilder::config_file);
    let open = lab.seed().proxy().connect("10.96.0.1").unwrap();
    // The number of node ranges, and then the services' count, and whether it has the label of their range.
    for (nodes, count, by_mapping) in [(2, 2, true), (254, 3, true), (255, 1, false), (300, 2, false), (1, 1, true)] {
        let ranges = (0..nodes).map(|index| format!("{}/28", Ipv4Addr::from_bits(0xac10_0000 + 32 * index)));
        let ranges = ranges.collect::<Vec<_>>().join(",");
        for agent in agents.shoots.iter_mut().chain(&mut agents.seeds) {
            agent.reconfigure(|settings| settings.set("shoot-nodes", &ranges));
        }
        lab.seed().proxy().assert_reaches_shoot("10.96.0.1");
        open.assert_alive();
        for metrics in [agents.seeds[0].metrics(), agents.shoots[0].metrics()] {
            assert_eq!(metrics.count("connections_total", &[("class", "shoot-services")]), count, "{nodes} ranges");
            let of_mapping = metrics.get("connections_total", &[("real", "10.96.0.0/20")]);
            assert_eq!(of_mapping.is_some(), by_mapping, "{nodes} ranges");
        }
    }
}
