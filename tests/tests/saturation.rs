//! A full tunnel is not a dead one. This has a binary to itself, so that its load disturbs no other test.

use std::time::Duration;

use twinat_lab::*;

#[test]
fn a_minute_of_saturating_traffic_causes_no_failover() {
    let lab = Lab::builder().ha().build();
    let agents = lab.start_agents();
    let failovers = || agents.seeds.iter().map(|agent| agent.metrics().count("failovers_total", &[])).sum::<u64>();
    let before = failovers();

    let streams = lab.seeds().iter().cycle().take(4);
    let streams: Vec<_> = streams.map(|seed| Pulse::saturating(seed.proxy().connect("10.250.9.1").unwrap())).collect();
    holds_for("no failover", Duration::from_secs(60), || failovers() == before);
    for report in streams.into_iter().map(Pulse::finish) {
        assert!(report.broken.is_none() && report.echoes > 0, "{report:?}");
    }

    lab.set_server_cut_off(lab.route_of(lab.seed()).0, true);
    wait_until("a real failure to be counted", || failovers() > before);
}
