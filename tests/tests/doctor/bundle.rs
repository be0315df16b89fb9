//! `doctor --bundle`, unpacked by `tar`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use twinat_lab::*;

use crate::*;

const SECRET: &str = "hunter2-hunter2";

fn unpack(netns: &Netns, archive: &Path) -> BTreeMap<String, String> {
    let folder = Scratch::new();
    netns.run(&format!("tar -xzf {} -C {}", archive.display(), folder.path().display()));
    let files = fs::read_dir(folder.path().join("twinat-bundle")).unwrap().map(Result::unwrap);
    files.map(|file| (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap())).collect()
}

#[test]
fn it_holds_what_its_readme_lists_and_no_secret() {
    let (lab, _agents) = healthy(Lab::builder());
    let (seed, folder) = (lab.seed(), Scratch::new());
    seed.run(&format!("iptables-nft -A OUTPUT -d 192.0.2.9 -p tcp --dport 25 -m comment --comment {SECRET} -j DROP"));
    seed.ip("rule add priority 77 to 192.0.2.0/24 prohibit");
    (1..=1100).for_each(|port| _ = seed.proxy().udp(NODE, port).unwrap().send(SECRET.as_bytes()));

    let path = folder.path().join("report.tar.gz");
    let agent = seed.agent().envs([("API_TOKEN", SECRET)]);
    doctor_with(&agent, &["--bundle", path.to_str().unwrap()]).assert("canary", "ok", &[]);
    let files = unpack(seed, &path);
    for (name, words) in [
        ("versions.txt", "Linux "),
        ("settings.json", "10.250.8.0/22"),
        ("status.json", "\"reachability\""),
        ("checks.json", "\"canary\""),
        ("rules.nft", "table inet twinat {"),
        ("other-rules.txt", "is 192.0.2.9"),
        ("routes.txt", "rule 77: from all to 192.0.2.0/24 prohibit"),
        ("sysctls.txt", "net.ipv4.conf.tun0.rp_filter = 0"),
        ("flows.json", "242.0.1.1"),
    ] {
        assert!(files[name].contains(words) && files["README.txt"].contains(name), "{name}: {}", files[name]);
    }
    assert!(files.len() == 10 && files.values().all(|text| !text.contains(SECRET)));
    assert_eq!(serde_json::from_str::<Vec<Value>>(&files["flows.json"]).unwrap().len(), 1000);
}

#[test]
fn without_an_agent_or_settings_it_says_what_is_left_out() {
    let (seed, folder) = (Bare::seed(), Scratch::new());
    let path = folder.path().join("piped");
    let outcome = seed.feed("sh", &format!("{} doctor --bundle - > {}", twinat_binary().display(), path.display()));
    assert_eq!(outcome.code, Some(1));
    let files = unpack(&seed, &path);
    assert!(
        files["README.txt"].contains("status.json      left out: no agent answers") && files.contains_key("routes.txt")
    );

    seed.twinat(["doctor", "--bundle", "/nowhere/report.tar.gz"])
        .assert_fails(2, &["cannot write /nowhere/report.tar.gz"]);
}
