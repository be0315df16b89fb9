//! What each layer may know of the others. Every check returns its faults.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::parse::Crate;
use crate::resolve::{Reference, references};
use crate::tree::{entries, files, read, require_folder};

const TOP_LEVEL: [&str; 7] = ["agent", "benches", "deploy", "docs", "nat-core", "scripts", "tests"];

/// Modules that other programs and other versions read, so they must not change with the agent's insides.
const DATA_FORMATS: [&str; 2] = ["agent/src/peer/wire", "agent/src/status"];

const ENGINE: [&str; 3] = ["agent/src/intent", "agent/src/dataplane", "agent/src/peer"];
const ABOVE_THE_ENGINE: [&str; 2] = ["agent/src/config", "agent/src/profile"];
const PROFILE_WORDS: [&str; 3] = ["seed", "shoot", "gardener"];
const PROFILE_TYPES: [&str; 6] = ["Side", "Class", "Plan", "Topology", "Compat", "Translator"];

const PRODUCT_WORDS: [&str; 7] = ["twinat", "seed", "shoot", "gardener", "vpn2", "alias", "tunnel"];

/// Words that contain a forbidden one and mean something else.
const UNRELATED_WORDS: [&str; 4] = ["troubleshoot", "overshoot", "seeded", "rng::with_seed"];

pub fn imports_of_data_formats(repository: &Path) -> Vec<String> {
    let agent = load_agent(repository);
    let references = references(&agent);
    let mut faults = BTreeSet::new();
    for module in DATA_FORMATS {
        if !agent.test_lines.keys().any(|file| belongs_to(file, module)) {
            faults.insert(format!("{module} is missing"));
        }
        let leaves = |reference: &&Reference| belongs_to(&reference.from, module) && !belongs_to(&reference.to, module);
        faults.extend(references.iter().filter(leaves).map(describe));
    }
    faults.into_iter().collect()
}

pub fn product_words_in_netlink(repository: &Path) -> Vec<String> {
    let folder = match require_folder(repository, "agent/crates/netlink/src") {
        Ok(folder) => folder,
        Err(missing) => return vec![missing],
    };
    files(repository, folder).iter().flat_map(|file| find_words(repository, file, &PRODUCT_WORDS, |_| true)).collect()
}

/// Comments and strings count too.
pub fn profile_knowledge_in_engine(repository: &Path) -> Vec<String> {
    let agent = load_agent(repository);
    let in_engine = |file: &Path| ENGINE.iter().any(|module| belongs_to(file, module));
    let mut faults: Vec<_> = ENGINE.iter().filter_map(|folder| require_folder(repository, folder).err()).collect();
    for (file, test_lines) in agent.test_lines.iter().filter(|(file, _)| in_engine(file)) {
        let outside_tests = |line| !test_lines.iter().any(|lines| lines.contains(&line));
        faults.extend(find_words(repository, file, &PROFILE_WORDS, outside_tests));
    }
    let forbidden = references(&agent).into_iter().filter(|reference| {
        in_engine(&reference.from) && (leads_above_the_engine(reference) || names_a_profile_type(reference))
    });
    faults.extend(forbidden.map(|reference| describe(&reference)).collect::<BTreeSet<_>>());
    faults
}

/// Cargo reads the manifest, so renamed, inherited and per-target dependencies all count. Ours are those with a path.
pub fn extra_dependencies_of_gardener(repository: &Path) -> Vec<String> {
    let manifest = match require_folder(repository, "agent/crates/gardener") {
        Ok(folder) => repository.join(folder).join("Cargo.toml").canonicalize().unwrap(),
        Err(missing) => return vec![missing],
    };
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--no-deps", "--offline", "--manifest-path"])
        .arg(&manifest)
        .output()
        .unwrap();
    assert!(output.status.success(), "cargo metadata: {}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let gardener = packages.iter().find(|package| package["manifest_path"].as_str() == manifest.to_str()).unwrap();
    let ours = gardener["dependencies"].as_array().unwrap().iter().filter(|dependency| dependency["path"].is_string());
    ours.map(|dependency| dependency["name"].as_str().unwrap())
        .filter(|&name| name != "nat-core")
        .map(|name| format!("agent/crates/gardener depends on {name}"))
        .collect()
}

/// As in git, a folder with no file in it does not count.
pub fn wrong_top_level_folders(repository: &Path) -> Vec<String> {
    let mut faults: Vec<_> = TOP_LEVEL.iter().filter_map(|folder| require_folder(repository, folder).err()).collect();
    for entry in entries(repository, Path::new("")) {
        let name = entry.to_string_lossy();
        let is_allowed = name.starts_with('.') || TOP_LEVEL.contains(&&*name);
        if !is_allowed && repository.join(&entry).is_dir() && !files(repository, &entry).is_empty() {
            faults.push(format!("{name} does not belong at the top level"));
        }
    }
    faults
}

fn load_agent(repository: &Path) -> Crate {
    Crate::load(repository, Path::new("agent/src/lib.rs"))
}

/// Whether `file` is `MODULE.rs` or lies in `MODULE/`.
fn belongs_to(file: &Path, module: &str) -> bool {
    file.with_extension("").starts_with(module)
}

fn leads_above_the_engine(reference: &Reference) -> bool {
    let mut files = reference.through.iter().chain([&reference.to]);
    files.any(|file| ABOVE_THE_ENGINE.iter().any(|module| belongs_to(file, module)))
}

fn names_a_profile_type(reference: &Reference) -> bool {
    match reference.external.as_deref() {
        Some([krate, item, ..]) => krate == "nat_core" && PROFILE_TYPES.contains(&item.as_str()),
        Some([krate]) => krate == "nat_core" && reference.written.ends_with('*'),
        _ => false,
    }
}

fn describe(reference: &Reference) -> String {
    format!("{} uses {}", reference.from.display(), reference.written)
}

/// The lines that hold one of `words`, in any case and also inside a longer name. Lines count from 1.
fn find_words(repository: &Path, file: &Path, words: &[&str], is_checked: impl Fn(usize) -> bool) -> Vec<String> {
    let mut faults = Vec::new();
    for (number, line) in (1..).zip(read(repository, file).lines()) {
        let text = UNRELATED_WORDS.iter().fold(line.to_lowercase(), |text, unrelated| text.replace(unrelated, " "));
        if is_checked(number) && words.iter().any(|word| text.contains(word)) {
            faults.push(format!("{}:{number}: {}", file.display(), line.trim()));
        }
    }
    faults
}
