//! What `status` makes of an agent's answer. The agents are stand-ins on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::*;

/// It clears the screen, starts a line, uses an 8-bit control, and turns the text round.
const RUDE: &str = "a\x1b[2Jb\nReady  yes\u{9b}\u{202e}";
const RUDE_ESCAPED: &str = r"a\u{1b}[2Jb\nReady  yes\u{9b}\u{202e}";

/// `twinat ARGS` against a server that gives one request, by its first line, to `answer`.
fn against(args: &[&str], answer: impl FnOnce(&str, &mut TcpStream) + Send + 'static) -> Command {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = twinat(args);
    command.env("TWINAT_AGENT", listener.local_addr().unwrap().to_string());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let head: Vec<_> =
            BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        answer(&head[0], &mut stream);
    });
    command
}

fn answering(args: &[&str], status: u16, body: impl ToString) -> Command {
    let response = format!("HTTP/1.1 {status} X\r\n\r\n{}", body.to_string());
    against(args, move |_, stream| _ = stream.write_all(response.as_bytes()))
}

/// An unready seed end with `text` wherever text can be.
fn end(text: &str) -> Value {
    json!({
        "version": text, "side": "seed", "topology": "ha", "ready": false, "faults": [text], "warnings": [text],
        "plan": {"id": text, "translate": true, "reason": text, "overlaps": [], "mappings": [], "ranges": [], "pools": {}, "warnings": [text]},
        "settings": {"side": "seed", "seed-pods": ["10.1.0.0/16"], "shoot-nodes": ["10.2.0.0/16"]},
        "lock": {"mode": "auto", "held": true}, "last_repair": {"time": -1e300, "damage": [text]}, "reload_error": text,
        "peer": {"state": "agree", "refused": [], "peers": [
            {"address": "::1", "state": "agree", "plan_id": text, "translate": true, "unready": text, "conflicts": []},
        ]},
        "paths": [{"path": text, "up": true, "active": true, "rtt_seconds": 0.0015, "failovers": 2}],
        "learned": [{"address": "241.0.0.1", "device": text, "next_hop": null}],
        "connections": [], "drops": {}, "conntrack": null,
        "tunnels": [{"device": text, "up": true, "mtu": 1500, "received_bytes": u64::MAX, "sent_bytes": 1536}],
    })
}

fn pod(name: &str, reason: &str, message: &str) -> Value {
    let programmed = reason == "Programmed";
    json!({"namespace": "shoot", "name": name, "programmed": programmed, "reason": reason, "message": message})
}

fn node(pods: &[Value]) -> Value {
    json!({"version": "1", "node": "worker-1", "mode": "program", "faults": [], "api_error": null, "pods": pods})
}

fn shown(mut command: Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn the_agents_text_stays_text() {
    let (_, tame) = shown(answering(&["status"], 200, end("MARK")));
    assert!(["1.50 ms, active", "16.0 EiB in, 1.5 KiB out"].iter().all(|words| tame.contains(words)), "{tame}");
    assert_eq!(shown(answering(&["status"], 200, end(RUDE))), (Some(1), tame.replace("MARK", RUDE_ESCAPED)));

    let (_, json) = shown(answering(&["status", "-ojson"], 200, end(RUDE)));
    assert!(json.is_ascii() && !json.contains('\x1b'), "{json}");
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["faults"][0], RUDE);
    assert_fails(&mut answering(&["status", "--pod=a/b"], 404, RUDE), 2, RUDE_ESCAPED);
}

#[test]
fn colour_is_for_terminals_and_never_under_no_color() {
    let status = || answering(&["status"], 200, end("text"));
    assert!(on_terminal(status()).contains("\x1b[31mno"));
    assert!(!shown(status()).1.contains('\x1b'));
    for mut command in [status(), twinat(&["--help"])] {
        command.env("NO_COLOR", "1");
        let text = on_terminal(command);
        assert!(text.contains("twinat") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn a_closed_pipe_leaves_the_verdict() {
    for format in ["-otable", "-ojson"] {
        assert_eq!(into_closed_pipe(&mut answering(&["status", format], 200, end("text"))), (Some(1), String::new()));
    }
}

#[test]
fn a_node_agents_pods_are_listed_and_can_be_chosen() {
    let (good, bad) = (pod("vpn-0", "Programmed", ""), pod("vpn-1", "InvalidSettings", RUDE));
    assert_eq!(shown(answering(&["status"], 200, node(std::slice::from_ref(&good)))).0, Some(0));
    let (code, table) = shown(answering(&["status"], 200, node(&[good.clone(), bad])));
    for words in
        ["worker-1", "1 of 2 programmed", "shoot/vpn-0  Programmed", "shoot/vpn-1  InvalidSettings", RUDE_ESCAPED]
    {
        assert!(code == Some(1) && table.contains(words), "{table}");
    }
    assert_fails(&mut answering(&["translate", "242.0.0.1"], 200, node(&[])), 2, "choose one with --pod");

    let mut chosen = good;
    (chosen["status"], chosen["resolv_conf"]) = (end("text"), json!(""));
    let mut translate = against(&["translate", "242.0.0.1", "--pod=shoot/vpn-0"], move |request, stream| {
        assert_eq!(request, "GET /status?pod=shoot/vpn-0 HTTP/1.1");
        write!(stream, "HTTP/1.1 200 OK\r\n\r\n{chosen}").unwrap();
    });
    assert!(stdout(&mut translate).contains("10.2.0.1"));
}

#[test]
fn what_is_no_agent_is_named_as_such() {
    for (status, body, words) in [
        (200, "<html>", "no twinat agent"),
        (200, r#"{"side": "seed"}"#, "missing field"),
        (200, &"[".repeat(100_000), "no twinat agent"),
        (404, "", "404"),
        (302, "", "302"),
    ] {
        assert_fails(&mut answering(&["status"], status, body), 1, words);
    }
    assert_fails(&mut against(&["status"], |_, stream| _ = stream.write_all(b"SSH-2.0\r\n")), 1, "no twinat agent");
}

#[test]
fn an_answer_is_bounded_in_size_and_time() {
    let endless = |_: &str, stream: &mut TcpStream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        _ = (0..128).try_for_each(|_| stream.write_all(&[b' '; 1 << 20]));
    };
    assert_fails(&mut against(&["status"], endless), 1, "larger than 64 MiB");

    let stalled = |_: &str, stream: &mut TcpStream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n{").unwrap();
        _ = stream.read(&mut [0]);
    };
    assert_fails(&mut against(&["status"], stalled), 1, "no whole answer came within 5s");
}
