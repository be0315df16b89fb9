use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::{HUB, OFFICES, plan, settings};
use crate::Ran;

fn write(dir: &Path, file: &str) -> Ran {
    plan(&format!("-o openvpn --dir {}", dir.display()), file)
}

fn files(dir: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap())).collect()
}

#[test]
fn each_client_gets_its_iroutes_and_one_without_an_agent_its_translation_and_routes() {
    let printed = plan("-o openvpn", HUB).text();
    insta::assert_snapshot!("printed", printed);

    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().join("new/ccd");
    let server = write(&dir, HUB).text();
    assert!(server.contains(&format!("\nclient-config-dir {}\n", dir.display())) && !server.contains("iroute"));
    let files = files(&dir);
    assert!(files.keys().eq(["acme", "bolt", "cole"]));
    for (name, text) in files {
        assert!(printed.contains(&format!("ccd/{name}:\n{}\n", settings(&text).join("\n"))), "{text}");
    }
}

#[test]
fn of_two_offices_either_may_be_the_server() {
    let text = plan("--site berlin -o openvpn", OFFICES).text();
    assert!(text.ends_with("ccd/paris:\niroute 10.202.1.0 255.255.255.0\niroute-ipv6 fd00:2::/64\n"), "{text}");
    assert!(
        plan("--site paris -o openvpn", OFFICES).text().ends_with("ccd/berlin:\niroute 10.201.1.0 255.255.255.0\n")
    );
    plan("-o openvpn", OFFICES).assert_refused(&["--site"]);
    plan("--site acme -o openvpn", HUB).assert_refused(&["use --site noc"]);
}

#[test]
fn its_own_files_are_renewed_and_removed_and_other_files_stay() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    write(dir, HUB).text();
    fs::write(dir.join("laptop"), "ifconfig-push 10.8.0.9 255.255.255.0\n").unwrap();
    fs::copy(dir.join("bolt"), dir.join("bolt-saved")).unwrap();

    write(dir, &HUB.replace("bolt", "bold").replace("10.201.", "10.211.")).text();
    let files = files(dir);
    assert!(files.keys().eq(["acme", "bold", "bolt-saved", "cole", "laptop"]), "{files:?}");
    assert_eq!(settings(&files["acme"]), ["iroute 10.211.1.0 255.255.255.0"]);
}

#[test]
fn nothing_is_written_if_a_file_or_a_link_of_someone_else_is_in_the_way() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    fs::write(dir.join("bolt"), "disable\n").unwrap();
    std::os::unix::fs::symlink("bolt", dir.join("cole")).unwrap();
    let before = files(dir);
    write(dir, HUB).assert_refused(&["bolt: twinat did not write it", "cole: twinat did not write it"]);
    write(&dir.join("bolt"), HUB).assert_refused(&["not a folder"]);
    write(&dir.join("a\x1bb"), HUB).assert_refused(&["cannot hold this name"]);
    assert_eq!(files(dir), before);
}

#[test]
fn a_folders_name_stays_one_parameter() {
    let folder = tempfile::tempdir().unwrap();
    let text = write(&folder.path().join(r#"a"b\c;#"#), HUB).text();
    assert!(text.contains(&format!(r#"client-config-dir "{}/a\"b\\c;#""#, folder.path().display())), "{text}");
}

#[test]
fn more_aliases_than_openvpn_translates_are_refused() {
    let with = |count: u8| {
        let networks: Vec<_> = (0..count).map(|n| format!("192.168.{n}.0/24=10.203.{n}.0/24")).collect();
        plan("-o openvpn", &HUB.replace("192.168.1.0/24=10.203.1.0/24", &networks.join(",")))
    };
    assert_eq!(with(64).text().matches("client-nat").count(), 64);
    with(65).assert_refused(&["sites.cole.networks", "at most 64"]);
}
