//! `make demo`: one connection, without and with twinat, and its addresses at each hop.

use twinat_lab::{Capture, Greeting, Lab};

const TARGET: &str = "10.100.23.42";

fn main() {
    println!("1. The lab\n");
    let lab = Lab::builder().build();
    println!("   Two clusters in sealed network namespaces, joined by OpenVPN. Both use 10.100.0.0/16 for pods.");
    println!("   The seed's proxy runs at {TARGET}, and wants the shoot's pod at {TARGET}.");

    println!("\n2. twinat plan\n");
    for line in lab.seed().agent().run(&["plan"]).success().lines() {
        println!("   {line}");
    }

    println!("\n3. Without twinat\n");
    let proxy = lab.seed().proxy();
    print_answer(
        "The proxy",
        &proxy.ask(TARGET).expect("dialling without twinat"),
        "seed-end",
        "the wrong host, its own",
    );

    println!("\n4. With `twinat run` at both ends\n");
    let agents = lab.start_agents();
    let mut hops = [
        ("seed", "the proxy's socket", None),
        ("tunnel", "captured on tun0", Some((lab.seed().capture(), "tun0"))),
        ("shoot", "captured on eth0", Some((lab.shoot().capture(), "eth0"))),
    ];
    let connection = proxy.connect(TARGET).expect("dialling through twinat");
    connection.echo(1_000_000).expect("echoing a megabyte");
    print_answer("The proxy", &connection.greeting, "shoot", "the right host");
    print_answer(
        "Another process",
        &lab.seed().client().ask(TARGET).expect("dialling in the seed"),
        "seed-end",
        "as before",
    );

    println!("\n5. The proxy's first packet at each hop\n");
    let socket = &connection.stream;
    for (place, source, capture) in &mut hops {
        let (from, to) = match capture {
            Some((capture, device)) => first_segment(capture, device),
            None => {
                [socket.local_addr(), socket.peer_addr()].map(|end| end.expect("an open socket").to_string()).into()
            }
        };
        println!("   {place:<7} {from:<20} -> {to:<18} {source}");
    }

    println!("\n6. The seed agent's /metrics\n");
    agents.seeds[0].wait_for_peer("agree");
    let shown = ["twinat_ready", "twinat_connections_total", "twinat_tunnel_bytes_total", "twinat_peer_state"];
    for line in agents.seeds[0].metrics().text.lines().filter(|line| shown.iter().any(|name| line.starts_with(name))) {
        println!("   {line}");
    }
}

fn print_answer(who: &str, greeting: &Greeting, expected: &str, comment: &str) {
    assert_eq!(greeting.host, expected, "{who} reached an unexpected host");
    println!("   {who} dials {TARGET}. \"{}\" answers, and sees {}: {comment}.", greeting.host, greeting.peer);
}

fn first_segment(capture: &mut Capture, device: &str) -> (String, String) {
    let segment = capture.take_on(device).into_iter().find(|packet| packet.tcp().is_some()).expect("a TCP segment");
    let (from, to) = segment.ports().expect("TCP has ports");
    (format!("{}:{from}", segment.source), format!("{}:{to}", segment.destination))
}
