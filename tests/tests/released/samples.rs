//! Settings to record plans and rules for: chosen ones, and seeded random ones.
//!
//! They are recorded too, so that neither this file nor the random number generator can change what is compared.

use std::net::Ipv4Addr;

use fastrand::Rng;
use ipnet::{Ipv4Net, Ipv4Subnets};
use twinat_lab::recording::recorded;

/// `RANGE*COUNT` stands for that many ranges of this size, one after the other.
const CHOSEN_PLANS: [&str; 14] = [
    "--seed-pods 10.100.0.0/16 --shoot-pods 10.100.0.0/16 --shoot-services 10.96.0.0/20 --shoot-nodes 10.250.8.0/22",
    "--seed-pods 10.100.0.0/16 --shoot-pods 10.100.0.0/16 --topology ha --compat vpn2",
    "--seed-pods 10.100.0.0/16 --shoot-pods 10.200.0.0/16 --topology ha --compat vpn2",
    "--seed-pods 10.100.0.0/16 --shoot-pods 10.200.0.0/16 --topology ha",
    "--seed-pods 10.100.0.0/16 --shoot-pods 10.200.0.0/16 --translate on-overlap",
    "--seed-pods 10.1.0.0/16 --seed-nodes 10.2.0.0/16 --shoot-pods 10.2.0.0/16 --topology ha --compat vpn2",
    "--seed-pods 10.1.0.0/16,2001:db8:5eed::/64 --shoot-pods 10.1.0.0/16,2001:db8:1::/64 --topology ha",
    "--seed-pods 2001:db8:5eed::/64 --shoot-pods 2001:db8:1::/64",
    "--seed-pods 10.0.0.0/8,10.1.0.0/16 --shoot-pods 10.0.0.0/9,10.1.0.0/16,10.1.2.0/24,10.1.2.3 --shoot-nodes 10.1.2.0/25",
    "--seed-pods 10.1.0.0/16 --shoot-pods 10.1.0.0/24,10.2.0.0/24,10.1.0.0/24 --shoot-nodes 10.3.0.9/24",
    "--seed-pods 10.1.0.0/16 --shoot-nodes 172.16.0.0/24*255",
    "--seed-pods 10.1.0.0/16 --shoot-nodes 172.16.0.0/24*256",
    "--seed-pods 10.1.0.0/16 --shoot-nodes 172.16.0.0/24*257",
    "--seed-pods 10.1.0.0/24*20 --shoot-pods 10.1.0.0/26*300,10.8.0.0/20*9 --shoot-nodes 172.16.0.0/32*700 --topology ha",
];

const SHOOT_CLASSES: [(&str, u8); 3] = [("shoot-pods", 244), ("shoot-services", 243), ("shoot-nodes", 242)];

/// Flags that make a plan.
pub fn plans() -> Vec<String> {
    let text = recorded("plan-settings.txt", || {
        let mut random = Rng::with_seed(1);
        let all = CHOSEN_PLANS.map(String::from).into_iter().chain((0..240).map(|_| random_plan(&mut random)));
        all.map(|flags| flags + "\n").collect()
    });
    text.lines().map(expand).collect()
}

/// Flags that make a plan and one end. Each chosen plan comes at both ends with the defaults, and with other settings.
pub fn ends() -> Vec<String> {
    let text = recorded("end-settings.txt", || {
        let (mut random, mut text) = (Rng::with_seed(2), String::new());
        let random_plans: Vec<_> = (0..50).map(|_| random_plan(&mut random)).collect();
        for side in ["seed", "shoot"] {
            for plan in CHOSEN_PLANS {
                let tunnel = if side == "shoot" && plan.ends_with("--topology ha") { " --tunnel tap0" } else { "" };
                text += &format!("{plan} --side {side}{tunnel}\n");
            }
            for plan in CHOSEN_PLANS.into_iter().chain(random_plans.iter().map(String::as_str)) {
                text += &format!("{plan} --side {side}{}\n", random_end(&mut random, plan, side));
            }
        }
        text
    });
    text.lines().map(expand).collect()
}

fn random_plan(random: &mut Rng) -> String {
    let vpn2 = random.u8(..4) == 0;
    let dual_stack = random.u8(..4) == 0;
    // The shoot's ranges come from the seed's block, which makes overlaps likely, or from another.
    let shoot_block = if random.u8(..3) == 0 { [172, 16] } else { [10, 0] };

    let mut flags = format!("--seed-pods {}", random_ranges(random, [10, 0], 2, None));
    if dual_stack {
        flags += ",2001:db8:5eed::/64";
    }
    for class in ["seed-services", "seed-nodes"] {
        if random.u8(..4) == 0 {
            flags += &format!(" --{class} {}", random_ranges(random, shoot_block, 1, None));
        }
    }
    for (index, (class, mut pool)) in SHOOT_CLASSES.into_iter().enumerate() {
        if index > 0 && random.u8(..3) == 0 {
            continue;
        }
        if !vpn2 && random.u8(..8) == 0 {
            pool += 6;
            flags += &format!(" --pool {class}={pool}.0.0.0/8");
        }
        let pin_pool = (random.u8(..5) == 0).then_some(pool);
        flags += &format!(" --{class} {}", random_ranges(random, shoot_block, 4, pin_pool));
        if dual_stack && random.bool() {
            flags += &format!(",2001:db8:{}::/64", index + 1);
        }
    }
    flags += pick(random, &["", " --topology ha"]);
    if vpn2 {
        flags += " --compat vpn2";
    } else {
        flags += pick(random, &["", "", "", " --translate always", " --translate on-overlap"]);
        flags += pick(random, &["", "", "", "", "", " --pool seed-pods=100.64.0.0/10"]);
    }
    flags
}

/// Up to `most` ranges in the /12 at `block`, where they often nest. With `pin_pool`, the first is pinned in that /8.
fn random_ranges(random: &mut Rng, block: [u8; 2], most: usize, pin_pool: Option<u8>) -> String {
    let ranges = (0..random.usize(1..=most)).map(|index| {
        let address = Ipv4Addr::new(block[0], block[1] + random.u8(..16), random.u8(..), random.u8(..));
        let length = if random.bool() { random.u8(13..=18) } else { random.u8(19..=32) };
        let range = Ipv4Net::new_assert(address, length).trunc();
        match pin_pool.filter(|_| index == 0) {
            Some(pool) => format!("{range}={pool}.{}.0.0/{length}", 8 * random.u8(..3)),
            None => range.to_string(),
        }
    });
    ranges.collect::<Vec<_>>().join(",")
}

fn random_end(random: &mut Rng, plan: &str, side: &str) -> String {
    let tunnels = [" --tunnel vpn0", " --tunnel tap0,tap1", " --tunnel tap*,wg0"];
    let paths = [" --path tap0@fd00::20,tap1@fd00:1::20", " --path tap0@fd00::20,tap0@fd00::21", " --path tun0,tun1"];
    let ha = plan.contains("--topology ha");
    let mut flags = String::new();
    if ha && plan.contains("vpn2") && random.u8(..3) > 0 {
        // With neither tunnel nor path, the tunnel is vpn2's bond.
    } else if ha && side == "seed" {
        flags += pick(random, &paths);
    } else if ha || random.bool() {
        flags += pick(random, &tunnels);
    }
    flags += pick(random, &["", "", " --mss 1200"]);
    flags += pick(random, &["", "", "", " --routes leave"]);
    flags += pick(random, &["", "", "", " --probe-port 7000"]);
    if side == "seed" {
        let all = " --proxy-gid 7,8 --proxy-uid 9 --proxy-mark 16";
        flags += pick(random, &["", " --proxy-gid 100", " --proxy-uid 1000,1001", " --proxy-mark 0x10", all]);
        flags += pick(random, &["", "", "", " --on-mismatch warn", " --peer none"]);
    }
    flags
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Writes out each `RANGE*COUNT`.
pub fn expand(flags: &str) -> String {
    let expand_item = |item: &str| match item.split_once('*').map(|(range, count)| (range, count.parse())) {
        Some((first, Ok(count))) => {
            let first: Ipv4Net = first.parse().expect("an IPv4 range");
            let ranges = Ipv4Subnets::new(first.network(), Ipv4Addr::BROADCAST, first.prefix_len()).take(count);
            ranges.map(|range| range.to_string()).collect::<Vec<_>>().join(",")
        }
        _ => item.to_owned(),
    };
    let expand_word = |word: &str| word.split(',').map(expand_item).collect::<Vec<_>>().join(",");
    flags.split(' ').map(expand_word).collect::<Vec<_>>().join(" ")
}
