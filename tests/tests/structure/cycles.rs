//! Finds import cycles between files, and between sibling folders.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::parse::Crate;
use crate::resolve::references;
use crate::tree::{entries, require_folder};

/// For each pair of an importer and what it imports, one path that shows it.
type Graph = BTreeMap<(PathBuf, PathBuf), String>;

/// One report for each group of files or folders that import each other, with all imports inside the group.
pub fn import_cycles(repository: &Path) -> Vec<String> {
    let mut faults = Vec::new();
    let mut crates = vec![PathBuf::from("nat-core"), PathBuf::from("agent")];
    match require_folder(repository, "agent/crates") {
        Ok(folder) => crates.extend(entries(repository, folder).filter(|entry| repository.join(entry).is_dir())),
        Err(missing) => faults.push(missing),
    }
    for folder in crates {
        let roots = ["src/lib.rs", "src/main.rs"].map(|file| folder.join(file));
        let roots: Vec<_> = roots.iter().filter(|file| repository.join(file).exists()).collect();
        if roots.is_empty() {
            faults.push(format!("{}/src is missing", folder.display()));
        }
        for root in roots {
            faults.extend(cycles_of_crate(repository, &Crate::load(repository, root)));
        }
    }
    faults
}

fn cycles_of_crate(repository: &Path, krate: &Crate) -> Vec<String> {
    let (mut files, mut siblings) = (Graph::new(), Graph::new());
    for reference in references(krate).into_iter().filter(|reference| reference.is_dependency) {
        let (from, to) = (reference.from, reference.to);
        if let Some(pair) = sibling_ancestors(&from, &to) {
            siblings.entry(pair).or_insert_with(|| format!("{} uses {}", from.display(), reference.written));
        }
        if from != to {
            files.entry((from, to)).or_insert(reference.written);
        }
    }
    let mut reports: Vec<_> = cyclic_groups(&files).iter().map(|group| report("files", group, &files)).collect();
    // A cycle of folders may pass through a file that lies beside them.
    for group in cyclic_groups(&siblings) {
        if group.iter().filter(|node| repository.join(node).is_dir()).count() > 1 {
            reports.push(report("folders", &group, &siblings));
        }
    }
    reports
}

/// The two entries of the deepest common folder that hold `a` and `b`. `peer.rs` counts as part of `peer/`.
fn sibling_ancestors(a: &Path, b: &Path) -> Option<(PathBuf, PathBuf)> {
    let (a, b) = (a.with_extension(""), b.with_extension(""));
    let common = a.iter().zip(&b).position(|(a, b)| a != b)?;
    Some((a.iter().take(common + 1).collect(), b.iter().take(common + 1).collect()))
}

/// The groups in which every node leads to every other: the strongly connected components that have a cycle.
fn cyclic_groups(graph: &Graph) -> BTreeSet<BTreeSet<&Path>> {
    let mut successors: BTreeMap<&Path, Vec<&Path>> = BTreeMap::new();
    for (from, to) in graph.keys() {
        successors.entry(from).or_default().push(to);
    }
    let mut reachable: BTreeMap<&Path, BTreeSet<&Path>> = BTreeMap::new();
    for (&start, direct) in &successors {
        let reached = reachable.entry(start).or_default();
        let mut pending = direct.clone();
        while let Some(node) = pending.pop() {
            if reached.insert(node) {
                pending.extend(successors.get(node).into_iter().flatten());
            }
        }
    }
    let leads_to = |from: &Path, to: &Path| reachable.get(from).is_some_and(|reached| reached.contains(to));
    let groups = reachable
        .iter()
        .map(|(start, reached)| reached.iter().copied().filter(|node| leads_to(node, start)).collect::<BTreeSet<_>>());
    groups.filter(|group| !group.is_empty()).collect()
}

fn report(kind: &str, group: &BTreeSet<&Path>, graph: &Graph) -> String {
    let mut report = format!("a cycle of {kind}:");
    for ((from, to), example) in graph {
        if group.contains(from.as_path()) && group.contains(to.as_path()) {
            report += &format!("\n  {} -> {} ({example})", from.display(), to.display());
        }
    }
    report
}
