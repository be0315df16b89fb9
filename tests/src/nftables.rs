//! Reading twinat's table back, with `nft` as an independent reader.

use std::io::Read;

use nix::libc;
use serde_json::Value;
use socket2::{Domain, Socket, Type};

use crate::netns::Netns;

const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;

/// Whether a set's elements follow from what has happened, and not from the settings.
pub(crate) fn is_record(set: &str) -> bool {
    ["moved", "proxy_ports"].contains(&set) || set.starts_with("dropped_")
}

/// Whether this kernel has the table flags `owner` and `persist`, which Linux 6.9 completed.
pub fn kernel_can_lock_tables() -> bool {
    let (name, flags) = (attribute(1, b"lab\0"), attribute(2, &6u32.to_be_bytes()));
    let create = message(SUBSYSTEM << 8, libc::NLM_F_CREATE | libc::NLM_F_ACK, &[name, flags].concat());
    let [begin, end] = [libc::NFNL_MSG_BATCH_BEGIN, libc::NFNL_MSG_BATCH_END].map(|kind| message(kind as u16, 0, &[]));
    // An acknowledgement is an error message with the number 0.
    Netns::new("probe").ask_netfilter(&[begin, create, end].concat())[16..20] == [0; 4]
}

impl Netns {
    /// The ruleset's generation, which grows by one with each transaction in the namespace.
    pub fn nft_generation(&self) -> u32 {
        let reply = self.ask_netfilter(&message(SUBSYSTEM << 8 | libc::NFT_MSG_GETGEN as u16, 0, &[]));
        assert_eq!(reply[20..24], attribute(1, &[0; 4])[..4], "the generation is the first attribute");
        u32::from_be_bytes([reply[24], reply[25], reply[26], reply[27]])
    }

    /// The listing of `inet twinat` without counter values and records, or nothing if there is no such table. Its chains, sets and
    /// counters are sorted, because the order in which they were made has no meaning.
    pub fn twinat_table(&self) -> String {
        let listing = self.try_run("nft --stateless list table inet twinat").stdout;
        let mut blocks: Vec<String> = Vec::new();
        for line in listing.lines().filter(|line| line.starts_with('\t')) {
            match blocks.last_mut() {
                Some(block) if line.starts_with("\t\t") || line == "\t}" => block.extend([line, "\n"]),
                _ => blocks.push(format!("{line}\n")),
            }
        }
        for block in blocks.iter_mut().filter(|block| block.split(' ').nth(1).is_some_and(is_record)) {
            if let Some(elements) = block.find("\t\telements") {
                block.replace_range(elements.., "\t}\n");
            }
        }
        blocks.sort();
        blocks.concat()
    }

    /// The objects of one `kind` (`chain`, `rule`, `map`, `set`, `counter`) in `inet twinat`, as `nft --json` has them.
    pub fn twinat_objects(&self, kind: &str) -> Vec<Value> {
        let listing: Value = serde_json::from_str(&self.run("nft --json list table inet twinat")).expect("nft's JSON");
        let objects = listing["nftables"].as_array().expect("nft's list of objects");
        objects.iter().filter_map(|object| object.get(kind).cloned()).collect()
    }

    /// The names of the objects of one `kind` in `inet twinat`.
    pub fn twinat_names(&self, kind: &str) -> Vec<String> {
        self.twinat_objects(kind).iter().filter_map(|object| Some(object["name"].as_str()?.to_owned())).collect()
    }

    /// All that twinat keeps in this namespace, for comparing: its table and its routes.
    pub fn twinat_state(&self) -> String {
        self.twinat_table() + &self.twinat_routes().join("\n")
    }

    /// Makes the kernel track connections here, as any other firewall in the namespace would.
    pub fn enable_conntrack(&self) {
        self.nft(
            "table inet tracking { chain output { type filter hook output priority 0; ct state new counter; }; }
             table inet tracking { chain nat { type nat hook output priority 0; tcp dport 1 redirect to 2; }; }",
        );
    }

    fn ask_netfilter(&self, request: &[u8]) -> [u8; 256] {
        let open = || Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(libc::NETLINK_NETFILTER.into()));
        let (mut socket, mut reply) = (self.enter(open).expect("opening a netfilter socket"), [0; 256]);
        socket.send(request).and_then(|_| socket.read(&mut reply)).expect("asking netfilter");
        reply
    }
}

/// A netlink header, an nfgenmsg for the family inet, and `attributes`.
fn message(kind: u16, flags: libc::c_int, attributes: &[u8]) -> Vec<u8> {
    let (length, flags) = (20 + attributes.len() as u32, (flags | libc::NLM_F_REQUEST) as u16);
    let header = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]].concat();
    [&header[..], &[libc::NFPROTO_INET as u8, 0], &SUBSYSTEM.to_be_bytes(), attributes].concat()
}

fn attribute(kind: u16, value: &[u8; 4]) -> Vec<u8> {
    [&8u16.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat()
}
