//! Each check on small made-up repositories: it reports the planted faults, and nothing else.

use std::fs;
use std::path::Path;

use crate::{cycles, layers};

/// Runs `check` on a repository of these files.
fn faults(check: fn(&Path) -> Vec<String>, files: &[(&str, &str)]) -> Vec<String> {
    let repository = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = repository.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    check(repository.path())
}

/// The cycles of a crate in which `a.rs` imports `b.rs`, and `b.rs` has this text.
fn cycles_with(b: &str) -> Vec<String> {
    let files = [
        ("nat-core/src/lib.rs", ""),
        ("agent/src/main.rs", ""),
        ("agent/crates/x/src/lib.rs", "mod f; pub use f::A as Renamed; pub use f::*;"),
        ("agent/crates/x/src/f/mod.rs", "mod a; mod b; pub use a::{A, a};"),
        ("agent/crates/x/src/f/a.rs", "use super::b::B; pub struct A; pub fn a() {} macro_rules! m { () => {} }"),
        ("agent/crates/x/src/f/b.rs", &format!("pub struct B; {b}")),
    ];
    faults(cycles::import_cycles, &files)
}

#[test]
fn a_cycle_of_files_is_found_however_the_import_is_written() {
    for (code, path) in [
        ("use super::a::A;", "super::a::A"),
        ("use crate::{Renamed as R};", "crate::Renamed"),
        ("use crate::A;", "crate::A"),
        ("use super::a::*;", "super::a::*"),
        ("use crate::f; fn g() { f::a() }", "f::a"),
        ("pub use super::A; fn g(_: A) {}", "A"),
        ("fn g() { use super::A; }", "super::A"),
        ("fn g() -> Vec<crate::f::A> {}", "crate::f::A"),
        ("fn g() { println!(\"{}\", [0..crate::A::MAX]) }", "crate::A::MAX"),
        ("fn g() { m!() }", "m!"),
        ("#[arg(value_parser = crate::f::a)] struct C;", "crate::f::a"),
        ("mod inner { use super::super::A; }", "super::super::A"),
        ("#[cfg(not(test))] use super::A;", "super::A"),
    ] {
        let (a, b) = ("agent/crates/x/src/f/a.rs", "agent/crates/x/src/f/b.rs");
        assert_eq!(
            cycles_with(code),
            [format!("a cycle of files:\n  {a} -> {b} (super::b::B)\n  {b} -> {a} ({path})")]
        );
    }
}

#[test]
fn tests_reexports_comments_and_variables_make_no_cycle() {
    for code in [
        "#[cfg(test)] mod tests { use crate::A; }",
        "#[cfg(test)] mod in_another_file;",
        "pub(crate) use super::A;",
        "/// See [`crate::A`].\npub(in crate::f) struct C;",
        "pub use super::a; fn g(a: u8) { dbg!(a, self.a); a }",
        "use other::A; use anyhow::anyhow; fn g(_: A) { anyhow!(\"crate::A\") }",
    ] {
        assert_eq!(cycles_with(code), [""; 0], "{code}");
    }
}

#[test]
fn a_cycle_of_folders_is_found_although_no_files_form_one() {
    let files = [
        ("agent/src/lib.rs", "mod top { mod p { mod user; mod base; } mod q { mod user; mod base; } }"),
        ("agent/src/top/p/user.rs", "use crate::top::q::base::Q;"),
        ("agent/src/top/p/base.rs", "struct P;"),
        ("agent/src/top/q/user.rs", "use crate::top::p::base::P;"),
        ("agent/src/top/q/base.rs", "struct Q;"),
    ];
    let cycle = "a cycle of folders:
  agent/src/top/p -> agent/src/top/q (agent/src/top/p/user.rs uses crate::top::q::base::Q)
  agent/src/top/q -> agent/src/top/p (agent/src/top/q/user.rs uses crate::top::p::base::P)";
    assert_eq!(faults(cycles::import_cycles, &files), ["agent/crates is missing", "nat-core/src is missing", cycle]);
}

#[test]
fn a_data_format_that_imports_the_agent_is_found() {
    let files = [
        ("agent/src/lib.rs", "mod peer; mod status;"),
        ("agent/src/peer/mod.rs", "mod wire; pub struct Session;"),
        ("agent/src/peer/wire.rs", "use nat_core::Real; fn f(_: super::Session) {}"),
        ("agent/src/status/mod.rs", "mod part; use part::Part; pub use crate::peer::Session;"),
        ("agent/src/status/part.rs", "pub struct Part; #[cfg(test)] mod tests { use crate::peer::Session; }"),
    ];
    let expected = ["agent/src/peer/wire.rs uses super::Session", "agent/src/status/mod.rs uses crate::peer::Session"];
    assert_eq!(faults(layers::imports_of_data_formats, &files), expected);

    let missing = ["agent/src/peer/wire is missing", "agent/src/status is missing"];
    assert_eq!(faults(layers::imports_of_data_formats, &[("agent/src/lib.rs", "")]), missing);
}

#[test]
fn a_word_of_the_product_in_netlink_is_found() {
    let file = "agent/crates/netlink/src/nft/set.rs";
    let found = faults(layers::product_words_in_netlink, &[(file, "struct ToAlias;\n// Troubleshooting.\n// VPN2")]);
    assert_eq!(found, [format!("{file}:1: struct ToAlias;"), format!("{file}:3: // VPN2")]);
    assert_eq!(faults(layers::product_words_in_netlink, &[]), ["agent/crates/netlink/src is missing"]);
}

#[test]
fn an_engine_that_knows_a_profile_is_found() {
    let files = [
        ("agent/src/lib.rs", "mod config; mod intent; mod peer; pub use config::Key; pub use nat_core::Side as End;"),
        ("agent/src/config.rs", "pub struct Key; pub struct Seed; pub use ipnet::IpNet;"),
        ("agent/src/intent/mod.rs", "use crate::{End, Key, config::IpNet};\nuse nat_core::{AddressPlan, Plan};"),
        ("agent/src/peer/mod.rs", "#[cfg(test)]\nmod tests {\nuse crate::config::Seed;\n}\nfn is_shoot(_: Class) {}"),
    ];
    let expected = [
        "agent/src/dataplane is missing",
        "agent/src/peer/mod.rs:5: fn is_shoot(_: Class) {}",
        "agent/src/intent/mod.rs uses crate::End",
        "agent/src/intent/mod.rs uses crate::Key",
        "agent/src/intent/mod.rs uses crate::config::IpNet",
        "agent/src/intent/mod.rs uses nat_core::Plan",
    ];
    assert_eq!(faults(layers::profile_knowledge_in_engine, &files), expected);
}

#[test]
fn another_dependency_of_the_gardener_crate_is_found() {
    let package = |name: &str| format!("[package]\nname = '{name}'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n");
    let dependencies = "[dependencies]
        serde = '1'
        nat-core.path = '../../../nat-core'
        renamed = { package = 'netlink', path = '../netlink' }";
    let files = [
        ("Cargo.toml", "[workspace]\nresolver = '3'\nmembers = ['agent/crates/*']"),
        ("nat-core/Cargo.toml", &package("nat-core")),
        ("agent/crates/netlink/Cargo.toml", &package("netlink")),
        ("agent/crates/gardener/Cargo.toml", &(package("gardener") + dependencies)),
    ];
    assert_eq!(faults(layers::extra_dependencies_of_gardener, &files), ["agent/crates/gardener depends on netlink"]);
    assert_eq!(faults(layers::extra_dependencies_of_gardener, &[]), ["agent/crates/gardener is missing"]);
}

#[test]
fn a_stray_or_missing_top_level_folder_is_found() {
    let allowed = ["agent/a", "benches/a", "deploy/a", "nat-core/a", "scripts/a", "tests/a", ".ci/a", "Makefile"];
    let ignored = ["target/a", "dist/a", "old/target/a"];
    let files: Vec<_> = allowed.into_iter().chain(ignored).chain(["mk/deep/a"]).map(|path| (path, "")).collect();
    let expected = ["docs is missing", "mk does not belong at the top level"];
    assert_eq!(faults(layers::wrong_top_level_folders, &files), expected);
}
