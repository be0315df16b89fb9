//! Ways to break what twinat has installed. They are read off the live table, so they follow its shape.

use serde_json::Value;

use crate::netns::Netns;
use crate::nftables::is_record;
use crate::process::Outcome;

/// One act of damage.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Damage {
    /// An `nft` script.
    Nft(String),
    /// An `nft` command in JSON.
    NftJson(Value),
    /// Deletes the rule at this position in the table's listing. A repair would change its handle.
    DeleteRule(usize),
    /// Replaces the rule at this position, which leaves the number of rules as it was.
    ReplaceRule(usize),
    /// Deletes this route, given as `ip route` lists it.
    DeleteRoute(String),
}

impl Damage {
    /// Each kind of damage, to each object in `netns` that it applies to.
    pub fn all(netns: &Netns) -> Vec<Self> {
        let whole = [
            "flush ruleset",
            "delete table inet twinat",
            "flush table inet twinat",
            "add table inet twinat { flags dormant; }",
            "add chain inet twinat intruder { type filter hook output priority 0; policy drop; }",
            "add set inet twinat intruder { type ipv4_addr; }",
        ];
        let mut all: Vec<_> = whole.map(|script| Self::Nft(script.into())).into();

        let rules = netns.twinat_objects("rule");
        all.extend((0..rules.len()).map(Self::DeleteRule));
        all.extend([0, rules.len() - 1].map(Self::ReplaceRule));
        for chain in netns.twinat_objects("chain") {
            let name = format!("inet twinat {}", text(&chain["name"]));
            all.push(Self::Nft(format!("insert rule {name} counter accept")));
            if rules.iter().any(|rule| rule["chain"] == chain["name"]) {
                all.push(Self::Nft(format!("flush chain {name}")));
            }
            if chain.get("hook").is_some() {
                all.push(Self::Nft(format!("flush chain {name}; delete chain {name}")));
                all.push(Self::Nft(format!("add chain {name} {{ policy drop; }}")));
            }
        }
        for kind in ["set", "map"] {
            let mut sets = netns.twinat_objects(kind);
            sets.retain(|set| !is_record(text(&set["name"])));
            all.extend(sets.iter().flat_map(|set| Self::to_elements(kind, set)));
        }
        all.extend(Self::redirections(netns));
        all.extend(netns.twinat_routes().into_iter().map(Self::DeleteRoute));
        all
    }

    /// For each element of each map between ranges, the edit that points it at the range of the next element.
    pub fn redirections(netns: &Netns) -> Vec<Self> {
        let mut edits = Vec::new();
        for map in netns.twinat_objects("map") {
            let name = format!("inet twinat {}", text(&map["name"]));
            let elements = map["elem"].as_array().into_iter().flatten();
            let pairs: Vec<_> = elements.filter_map(|pair| Some((range(&pair[0])?, range(&pair[1])?))).collect();
            for ((key, own), (_, other)) in pairs.iter().zip(pairs.iter().cycle().skip(1)) {
                if own != other {
                    let script = format!("delete element {name} {{ {key} }}; add element {name} {{ {key} : {other} }}");
                    edits.push(Self::Nft(script));
                }
            }
        }
        edits
    }

    /// Does the damage. It fails on a locked table.
    pub fn inflict(&self, netns: &Netns) -> Outcome {
        let rule = |position: usize| {
            let rule = &netns.twinat_objects("rule")[position];
            format!("rule inet twinat {} handle {}", text(&rule["chain"]), rule["handle"])
        };
        match self {
            Self::Nft(script) => netns.try_nft(script),
            Self::NftJson(command) => {
                let mut nft = netns.command("nft");
                nft.arg("--json").arg(serde_json::json!({ "nftables": [command] }).to_string());
                Outcome::of(nft, "")
            }
            Self::DeleteRule(position) => netns.try_nft(&format!("delete {}", rule(*position))),
            Self::ReplaceRule(position) => netns.try_nft(&format!("replace {} counter", rule(*position))),
            Self::DeleteRoute(route) => {
                let ipv6 = route.split_whitespace().take(2).any(|word| word.contains(':'));
                netns.try_run(&format!("ip {} route delete {route}", if ipv6 { "-6" } else { "-4" }))
            }
        }
    }

    /// Flushing a set or map, deleting its first element, and adding an element that does not belong.
    fn to_elements(kind: &str, set: &Value) -> Vec<Self> {
        let name = format!("inet twinat {}", text(&set["name"]));
        let edit = |verb: &str, element: Value| {
            let element =
                serde_json::json!({"family": "inet", "table": "twinat", "name": set["name"], "elem": [element]});
            Self::NftJson(serde_json::json!({ verb: { "element": element } }))
        };
        let mut damages = Vec::new();
        if let Some(first) = set["elem"].get(0) {
            damages.push(Self::Nft(format!("flush {kind} {name}")));
            damages.push(edit("delete", if kind == "map" { first[0].clone() } else { first.clone() }));
        }
        if set["type"] == "ipv4_addr" && kind == "set" {
            damages.push(edit("add", "203.0.113.7".into()));
        } else if set["type"] == "ipv4_addr" && set["map"] == "ipv4_addr" {
            damages.push(Self::Nft(format!("add element {name} {{ 203.0.113.0/24 : 192.0.2.0/24 }}")));
        }
        damages
    }
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a name in nft's JSON")
}

/// The key or the value of an element as nft's text, if it is a prefix. A key with a counter is wrapped in `elem`.
fn range(value: &Value) -> Option<String> {
    let prefix = value.pointer("/elem/val").unwrap_or(value).get("prefix")?;
    Some(format!("{}/{}", text(&prefix["addr"]), prefix["len"]))
}
