//! Long connections, and what conntrack knows of them when they come back to the slow path.

use std::net::Shutdown;
use std::time::Duration;

use serde_json::Value;
use twinat_lab::*;

const NODE: &str = "10.250.9.1";
/// A saturating pulse sends this much with each echo, and gets it back.
const ECHO_BYTES: u64 = 4 << 20;

/// The connection's line in `conntrack -L`.
fn tracked(end: &Netns, connection: &Connection) -> String {
    let port = format!("sport={} ", connection.stream.local_addr().unwrap().port());
    end.conntrack().into_iter().find(|line| line.starts_with("tcp") && line.contains(&port)).unwrap_or_default()
}

fn seconds_left(end: &Netns, connection: &Connection) -> u32 {
    tracked(end, connection).split_whitespace().nth(2).unwrap().parse().unwrap()
}

fn cached_connection(lab: &Lab, agent: &Agent) -> Connection {
    let (connection, before) = (lab.seed().proxy().connect(NODE).unwrap(), agent.cached_packets());
    wait_until("the flow to be cached", || {
        connection.echo(4 << 20).map(|()| agent.cached_packets() > before + 5000).unwrap()
    });
    connection
}

#[test]
fn a_gigabyte_arrives_intact_through_every_change_and_closes_cleanly() {
    let lab = Lab::builder().openvpn_option("tun-mtu 9000").build();
    let mut agents = lab.start_agents();
    let (shoot, cluster, agent) = (lab.shoot(), lab.shoot_hosts(), &mut agents.shoots[0]);
    shoot.ip("link set eth0 mtu 9000");
    cluster.ip("link set end0 mtu 9000\naddress add 169.254.1.2/32 dev end0 scope link");
    let connection = lab.seed().proxy().connect(NODE).unwrap();
    let pulse = Pulse::saturating(Connection {
        greeting: connection.greeting.clone(),
        stream: connection.stream.try_clone().unwrap(),
    });

    let changes: [&dyn Fn(&mut Agent); 5] = [
        &|agent| agent.restart(Signal::SIGKILL),
        &|_| {
            lab.clients_at(shoot)[0].restart();
            lab.wait_for_tunnels();
        },
        &|_| _ = shoot.ip("route replace default via 169.254.1.2 dev eth0 onlink"),
        &|_| _ = (cluster.ip("link set end0 address 02:00:00:00:00:99"), shoot.ip("neighbour flush all")),
        &|agent| agent.restart(Signal::SIGTERM),
    ];
    for change in changes {
        agent.wait_for_cached_packets();
        change(agent);
        pulse.assert_alive();
    }
    agent.wait_for_cached_packets();
    while 2 * ECHO_BYTES * pulse.report().echoes < 1 << 30 {
        pulse.assert_alive();
    }
    assert_eq!((pulse.finish().broken, agent.cached_flows()), (None, 1));

    connection.stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(std::io::read_to_string(&connection.stream).unwrap(), "");
    wait_until("conntrack to see the end", || tracked(shoot, &connection).contains("TIME_WAIT"));
    wait_until("the flow to go", || agent.cached_flows() == 0);
    assert_eq!(lab.decoy().visits(), []);
}

#[test]
fn a_cached_flow_outlives_conntracks_timeout_which_ends_an_idle_one() {
    let lab = Lab::builder().build();
    for timeout in ["established", "unacknowledged", "max_retrans"] {
        lab.shoot().set_sysctl(&format!("net.netfilter.nf_conntrack_tcp_timeout_{timeout}"), "4");
    }
    // Conntrack could otherwise pick a lost connection up again.
    lab.shoot().set_sysctl("net.netfilter.nf_conntrack_tcp_loose", "0");
    let agents = lab.start_agents();
    let (idle, busy) = (lab.seed().proxy().connect(NODE).unwrap(), cached_connection(&lab, &agents.shoots[0]));
    holds_for("the busy connection", Duration::from_secs(9), || busy.echo(20_000).is_ok());
    assert_eq!(agents.shoots[0].cached_flows(), 1);
    assert!(tracked(lab.shoot(), &busy).contains("ESTABLISHED"));
    assert_eq!(tracked(lab.shoot(), &idle), "");
}

#[test]
fn flows_marks_a_cached_connection_until_it_is_idle_and_conntrack_keeps_it_for_days() {
    let lab = Lab::builder().build();
    let agents = lab.start_agents();
    let (shoot, agent) = (lab.shoot(), &agents.shoots[0]);
    let (_quiet, busy) = (lab.seed().proxy().connect("10.250.9.2").unwrap(), cached_connection(&lab, agent));
    let cached = || {
        let flows: Vec<Value> = serde_json::from_str(&shoot.twinat(["flows", "-o", "json"]).success()).unwrap();
        assert_eq!(flows.len(), 2);
        flows
            .iter()
            .filter(|flow| flow["cached"] == true)
            .map(|flow| flow["destination"]["real"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(cached(), [NODE]);
    assert_eq!(shoot.twinat(["flows"]).success().matches(" cached ").count(), 1);
    assert!(shoot.twinat(["status"]).stdout.contains("on: 1 flow, "));

    wait_until("the idle flow to go", || agent.cached_flows() == 0);
    assert!(cached().is_empty());
    wait_until("the usual timeout", || seconds_left(shoot, &busy) > 400_000);
    busy.assert_alive();
}

#[test]
fn the_next_agent_restores_the_timeout_of_what_a_killed_one_had_cached() {
    let lab = Lab::builder().build();
    let mut agents = lab.start_agents();
    let (shoot, agent) = (lab.shoot(), &mut agents.shoots[0]);
    // Whether conntrack sees the last sample's acknowledgement is chance. This gives the short timeout either way.
    let set_timeout = |seconds| shoot.set_sysctl("net.netfilter.nf_conntrack_tcp_timeout_established", seconds);
    set_timeout("300");
    let (quiet, busy) = (lab.seed().proxy().connect("10.250.9.2").unwrap(), cached_connection(&lab, agent));
    agent.stop(Signal::SIGKILL);
    // Whatever is still on its way has passed once the tunnel has carried this.
    quiet.assert_alive();
    let is_acknowledged = |line: &str| line.split_whitespace().nth(1) == Some("0");
    wait_until("the delayed acknowledgements", || {
        lab.shoot_hosts().run("ss -Htn state established").lines().all(is_acknowledged)
    });
    set_timeout("432000");
    assert!(seconds_left(shoot, &busy) <= 300);
    agent.restart(Signal::SIGKILL);
    wait_until("the usual timeout", || seconds_left(shoot, &busy) > 400_000);
    assert!(seconds_left(shoot, &quiet) <= 300);
}

#[test]
fn a_reset_gets_through_and_ends_the_cached_flow() {
    let lab = Lab::builder().build();
    let agents = lab.start_agents();
    let connection = cached_connection(&lab, &agents.shoots[0]);
    let is_open = || lab.shoot_hosts().run("ss -Htn state established").contains(NODE);
    assert!(is_open());
    socket2::SockRef::from(&connection.stream).set_linger(Some(Duration::ZERO)).unwrap();
    drop(connection);
    wait_until("the server to see the reset", || !is_open());
    wait_until("the flow to go", || agents.shoots[0].cached_flows() == 0);
}
