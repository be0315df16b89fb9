use std::io::{Seek, Write};

use serde_json::json;

use crate::{Ran, command, run};

const HUB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/sites.yaml");

fn translate(args: &[&str], stdin: &[u8]) -> Ran {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(stdin).unwrap();
    file.rewind().unwrap();
    run(command(args).env_clear().args(["--config", HUB]).stdin(file))
}

#[test]
fn an_alias_or_a_named_address_has_one_meaning_and_a_real_address_one_for_each_site() {
    for input in ["10.201.1.20", "10.201.1.20:443", "acme:192.168.1.20", "acme:192.168.1.20:443", "acme:10.201.1.20"] {
        let expected = json!([{"input": input, "site": "acme", "real": "192.168.1.20", "alias": "10.201.1.20"}]);
        assert_eq!(translate(&[input, "-o", "json"], b"").json(), expected);
    }
    let ran = translate(&["192.168.1.3", "172.16.5.1"], b"");
    ran.assert(0, "");
    insta::assert_snapshot!("table", String::from_utf8(ran.stdout).unwrap());
}

#[test]
fn an_address_outside_the_plan_fails_and_an_unknown_site_is_bad_input() {
    for input in ["10.201.2.20", "acme:172.16.5.1", "acme:10.202.1.20"] {
        let ran = translate(&[input, "-o", "json"], b"");
        ran.assert(1, "has no mapping");
        assert_eq!(ran.json(), json!([{"input": input, "site": null, "real": null, "alias": null}]));
    }
    translate(&["acne:192.168.1.20"], b"").assert(2, "no such site; name one of acme");
    crate::translate(&["acme:10.100.0.1"], b"").assert(2, "not an IP address");
}

#[test]
fn text_gets_the_real_addresses_of_every_site() {
    let ran = translate(&["--text"], b"10.200.1.50.4711 > 10.204.1.20.22, not 10.205.1.20 or 172.16.5.1\n");
    assert_eq!(ran.stdout, b"192.168.1.50.4711 > 192.168.1.20.22, not 10.205.1.20 or 172.16.5.1\n");
}

#[test]
fn a_capture_gets_the_real_addresses_and_their_checksums() {
    let capture = |source, destination| {
        let mut packet = Vec::new();
        etherparse::PacketBuilder::ipv4(source, destination, 64).udp(4711, 53).write(&mut packet, b"query").unwrap();
        let length = packet.len() as u32;
        // A pcap header for raw IP, and the header of one record.
        let headers = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, 101, 0, 0, length, length];
        [headers.map(u32::to_le_bytes).concat(), packet].concat()
    };
    let ran = translate(&["--pcap", "-", "--write", "-"], &capture([10, 200, 1, 50], [10, 204, 1, 20]));
    ran.assert(0, "1 rewritten");
    assert_eq!(ran.stdout, capture([192, 168, 1, 50], [192, 168, 1, 20]));
}
