//! `make demo-ha`: a VPN server is killed, and a connection carries on.

use std::thread::sleep;
use std::time::Duration;

use twinat_lab::{Lab, Pulse};

fn main() {
    println!("1. The lab\n");
    let lab = Lab::builder().ha().build();
    let agents = lab.start_agents();
    println!("   Two OpenVPN servers, two seed ends and two shoot ends: four paths from each seed end.");
    let show_paths = || {
        let metrics = agents.seeds[0].metrics();
        for path in [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(server, shoot)| lab.path(server, shoot)) {
            let is = |name| metrics.count(name, &[("path", &path)]) == 1;
            let state = if is("path_up") { "up" } else { "down" };
            println!("   {path:<34} {state}{}", if is("path_active") { ", active" } else { "" });
        }
    };
    show_paths();

    println!("\n2. The proxy opens one connection to 10.100.23.42 in the shoot, and keeps talking\n");
    let connection = lab.seed().proxy().connect("10.100.23.42").expect("dialling the shoot");
    assert_eq!(connection.greeting.host, "shoot");
    let pulse = Pulse::start(connection);
    let watch = || {
        for _ in 0..4 {
            sleep(Duration::from_millis(400));
            let (server, shoot) = lab.route_of(lab.seed());
            println!("   {:>4} echoes, through server {server} and shoot end {shoot}", pulse.report().echoes);
        }
        pulse.assert_alive();
    };
    watch();

    let server = lab.route_of(lab.seed()).0;
    println!("\n3. Server {server} is killed with SIGKILL\n");
    lab.servers()[server].kill();
    watch();

    println!("\n4. The same connection is still open\n");
    show_paths();
    let failovers = agents.seeds[0].metrics().count("failovers_total", &[]);
    println!("   Failovers: {failovers}. Longest wait for an echo: {} ms.", pulse.finish().longest_stall.as_millis());
}
