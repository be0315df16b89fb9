//! Reads the objects of a file, and tells shoots and seeds from other kinds.

use std::cell::RefCell;

use super::field::Field;
use super::node::Node;
use super::seed::{Seed, SeedKind};
use super::shoot::Shoot;
use super::yaml::{self, Unreadable};
use crate::finding::Finding;
use crate::rule::Rule;

const KINDS: [&str; 4] = ["Shoot", "Seed", "Gardenlet", "ManagedSeed"];
const API_GROUPS: [&str; 2] = ["core.gardener.cloud", "seedmanagement.gardener.cloud"];

/// What one object in a file turned out to be.
pub enum Object {
    Shoot(Box<Shoot>),
    Seed(Box<Seed>),
    Other,
}

/// Hands each object of a file to `take`, with the faults met in its fields. It stops at the first syntax error.
pub fn read(
    text: &str,
    file: usize,
    mut take: impl FnMut(Object, Vec<Finding>) -> Result<(), Unreadable>,
) -> Result<(), Unreadable> {
    yaml::for_each_object(text, file, &mut |node, implied_kind| {
        let (object, faults) = read_node(node, implied_kind);
        take(object, faults)
    })
}

/// Whether it is of a kind that the rules look at.
pub(super) fn is_checked(node: &Node) -> bool {
    node.text_at(&["kind"]).is_some_and(|kind| KINDS.contains(&kind))
}

/// One object, and the faults met in its fields.
pub fn read_node(node: &Node, implied_kind: Option<&str>) -> (Object, Vec<Finding>) {
    let faults = RefCell::default();
    let object = read_object(&Field::root(node, &faults), implied_kind);
    let mut faults: Vec<Finding> = faults.into_inner();
    let id = match &object {
        Object::Shoot(shoot) => Some(&shoot.id),
        Object::Seed(seed) => Some(&seed.id),
        Object::Other => None,
    };
    // A field that is read twice reports its fault twice.
    faults.sort_by(|a, b| (a.location.span.start, &a.message).cmp(&(b.location.span.start, &b.message)));
    faults.dedup_by(|a, b| a.location.span == b.location.span && a.message == b.message);
    match id {
        Some(id) => {
            for fault in &mut faults {
                fault.objects.push(id.clone());
            }
        }
        None => faults.retain(|fault| fault.rule == Rule::Unreadable),
    }
    let readable = faults.iter().all(|fault| fault.rule != Rule::Unreadable);
    (if readable { object } else { Object::Other }, faults)
}

fn read_object(root: &Field, implied_kind: Option<&str>) -> Object {
    let kind = root.get("kind");
    let version = root.get("apiVersion").text();
    let group = version.as_ref().and_then(|version| version.value.split('/').next());
    if group.is_some_and(|group| !API_GROUPS.contains(&group)) {
        return Object::Other;
    }
    let seed = |kind| Seed::read(root, kind).map_or(Object::Other, |seed| Object::Seed(seed.into()));
    match kind.text().as_ref().map(|kind| kind.value.as_str()).or(implied_kind) {
        Some("Shoot") => Object::Shoot(Shoot::read(root).into()),
        Some("Seed") => seed(SeedKind::Seed),
        Some("Gardenlet") => seed(SeedKind::Gardenlet),
        Some("ManagedSeed") => seed(SeedKind::ManagedSeed),
        Some(other) => {
            report_mistyped_kind(&kind, other, group.is_some());
            Object::Other
        }
        None => {
            if group.is_some() {
                kind.fault(Rule::Unreadable, "this Gardener object has no `kind`");
            }
            Object::Other
        }
    }
}

/// Skipping a mistyped Shoot as an unknown kind would hide it from every rule, so it is reported.
fn report_mistyped_kind(field: &Field, kind: &str, in_gardener_group: bool) {
    // Without Gardener's `apiVersion`, a similar name may be another project's kind: only case and spaces may differ.
    let max_edits = if in_gardener_group { 1 } else { 0 };
    let edits = |known: &str| strsim::osa_distance(&known.to_lowercase(), &kind.trim().to_lowercase());
    if let Some(meant) = KINDS.iter().find(|known| edits(known) <= max_edits) {
        field.fault(Rule::Unreadable, format!("the kind `{kind}` must be written `{meant}`"));
    } else if in_gardener_group && !kind.starts_with(|first: char| first.is_ascii_alphabetic()) {
        field.fault(Rule::Unreadable, format!("`{kind}` is not a kind"));
    }
}
