//! `twinat check` on a large landscape: one List of exported Shoots of about 5 KB, all on one network.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Result;
use serde_json::{Value, json};
use twinat_bench::{Comparison, Group, Target, Unit, Usage, child_usage, twinat};

#[derive(Clone, Copy, PartialEq)]
enum Case {
    /// No two shoots overlap.
    Disjoint,
    /// Every shoot has the same ranges, and overlaps the seed too.
    AllClash,
    /// Shoots overlap in pairs, which gives the most groups, each with its own suggestion. The input is JSON.
    PairsAsJson,
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut group = Group::new("check");
    let cases = [
        (Case::Disjoint, "disjoint"),
        (Case::AllClash, "all clashing"),
        (Case::PairsAsJson, "in clashing pairs, JSON"),
    ];
    for (case, label) in cases {
        let (small, large) = (write(folder.path(), case, 1_000)?, write(folder.path(), case, 10_000)?);
        let work = |what: &str| format!("`check`, 10,000 Shoots {label}: {what}");
        group.add(
            Comparison::new(work("CPU time"), Unit::cost("s"), Target::Growth(12.0))
                .rounds(7)
                .ours("10,000", || check(&large, case).cpu_seconds)
                .baseline("1,000", || check(&small, case).cpu_seconds),
        );
        let limit = |what, unit, most| Comparison::new(work(what), Unit::cost(unit), Target::Limit(most)).rounds(3);
        group.add(limit("wall time", "s", 10.0).ours("twinat", || check(&large, case).wall_seconds));
        group.add(limit("peak memory", "MiB", 1024.0).ours("twinat", || check(&large, case).peak_rss_mib));
        if case == Case::PairsAsJson {
            // With a comment it is no longer JSON, and takes the YAML parser.
            let commented = folder.path().join("commented");
            fs::write(&commented, fs::read_to_string(&large)? + "\n# YAML")?;
            group.add(
                Comparison::new(work("against the YAML parser"), Unit::cost("s"), Target::Cost(0.5))
                    .rounds(5)
                    .ours("as JSON", || check(&large, case).cpu_seconds)
                    .baseline("as YAML", || check(&commented, case).cpu_seconds),
            );
        }
    }
    group.save()
}

fn check(file: &Path, case: Case) -> Usage {
    let usage = child_usage(twinat(), |command| command.arg("check").arg(file).stdout(Stdio::null()));
    let expected_code = if case == Case::Disjoint { 0 } else { 1 };
    assert_eq!(usage.exit_code, Some(expected_code), "the verdict on {}", file.display());
    usage
}

fn write(folder: &Path, case: Case, shoots: u32) -> Result<PathBuf> {
    let seed = json!({
        "apiVersion": "core.gardener.cloud/v1beta1", "kind": "Seed", "metadata": {"name": "seed"},
        "spec": {"networks": {"pods": "192.168.0.0/18", "services": "192.168.64.0/18", "nodes": "192.168.128.0/18"}},
    });
    let items: Vec<_> = (0..shoots).map(|index| shoot(case, index)).chain([seed]).collect();
    let list = json!({"apiVersion": "v1", "items": items, "kind": "List"});
    let mut text = String::new();
    match case {
        Case::PairsAsJson => text = serde_json::to_string_pretty(&list)?,
        _ => yaml(&list, "", &mut text),
    }
    eprintln!("{shoots} Shoots of {} bytes", text.len() / shoots as usize);
    let path = folder.join(shoots.to_string());
    fs::write(&path, text)?;
    Ok(path)
}

fn shoot(case: Case, index: u32) -> Value {
    let range = |base: [u8; 4], slot: u32, length: u32| {
        format!("{}/{length}", Ipv4Addr::from_bits(u32::from_be_bytes(base) + (slot << (32 - length))))
    };
    let (slot, pod_base) = match case {
        Case::Disjoint => (index, [10, 0, 0, 0]),
        Case::AllClash => (0, [192, 168, 0, 0]),
        Case::PairsAsJson => (index / 2, [10, 0, 0, 0]),
    };
    let (pods, services, nodes) =
        (range(pod_base, slot, 22), range([100, 64, 0, 0], slot, 24), range([172, 16, 0, 0], slot, 26));
    let condition = |number| {
        json!({
            "type": format!("Component{number}Healthy"), "status": "True", "reason": "HealthCheckSucceeded",
            "lastTransitionTime": "2026-01-01T00:00:00Z", "lastUpdateTime": "2026-01-01T00:00:00Z",
            "message": "All components of this group are healthy.",
        })
    };
    let worker = |number| {
        json!({
            "name": format!("pool-{number}"), "minimum": 1, "maximum": 1, "maxSurge": 1, "cri": {"name": "containerd"},
            "machine": {"type": "m1.large", "architecture": "amd64", "image": {"name": "linux", "version": "1.2.3"}},
            "volume": {"type": "default", "size": "50Gi"}, "zones": ["zone-a", "zone-b", "zone-c"],
        })
    };
    json!({
        "apiVersion": "core.gardener.cloud/v1beta1",
        "kind": "Shoot",
        "metadata": {"name": format!("shoot-{index}"), "namespace": "garden-bench", "uid": format!("{index:032x}")},
        "spec": {
            "seedName": "seed",
            "networking": {
                "type": "calico", "pods": pods, "services": services, "nodes": nodes,
                "providerConfig": {"overlay": {"enabled": false}},
            },
            "provider": {
                "type": "openstack",
                "infrastructureConfig": {"networks": {"id": "00000000-0000-4000-8000-000000000001", "workers": nodes}},
                "workers": (0..4).map(worker).collect::<Vec<_>>(),
            },
        },
        "status": {
            "conditions": (0..11).map(condition).collect::<Vec<_>>(),
            "networking": {"pods": [pods], "services": [services], "nodes": [nodes]},
        },
    })
}

/// Appends `value` as YAML in block style, as kubectl writes it. Every line but the first starts with `indent`.
fn yaml(value: &Value, indent: &str, out: &mut String) {
    let deeper = format!("{indent}  ");
    match value {
        Value::Object(map) => {
            for (position, (key, value)) in map.iter().enumerate() {
                let below = if value.is_object() { &deeper } else { indent };
                let gap = if value.is_object() || value.is_array() { format!("\n{below}") } else { " ".into() };
                out.extend([if position == 0 { "" } else { indent }, key, ":", &gap]);
                yaml(value, below, out);
            }
        }
        Value::Array(items) => {
            for (position, item) in items.iter().enumerate() {
                out.extend([if position == 0 { "" } else { indent }, "- "]);
                yaml(item, &deeper, out);
            }
        }
        Value::String(text) => out.extend([text, "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
}
