//! From YAML or JSON text to typed shoots and seeds.

mod field;
mod provider;
mod seed;
mod shoot;
mod yaml;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use field::Field;
pub use field::{Located, Place};
pub use provider::{Cloud, Networks};
pub use seed::{Seed, SeedKind};
pub use shoot::{Role, Shoot};
pub use yaml::{Span, Unreadable};

use super::Rule;
use super::finding::Finding;

/// `namespace/name`, or the name alone for a seed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(Arc<str>);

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
    yaml::for_each_object(text, &mut |node, implied_kind| {
        let faults = RefCell::default();
        let object = object(&Field::root(node, file, &faults), implied_kind);
        let mut faults: Vec<Finding> = faults.into_inner();
        let id = match &object {
            Object::Shoot(shoot) => Some(&shoot.id),
            Object::Seed(seed) => Some(&seed.id),
            Object::Other => None,
        };
        faults.sort_by(|a, b| (a.place.span.start, &a.message).cmp(&(b.place.span.start, &b.message)));
        faults.dedup_by(|a, b| a.place.span == b.place.span && a.message == b.message);
        faults.retain(|fault| id.is_some() || fault.rule == Rule::Unreadable);
        faults.iter_mut().for_each(|fault| fault.objects.extend(id.cloned()));
        let readable = faults.iter().all(|fault| fault.rule != Rule::Unreadable);
        take(if readable { object } else { Object::Other }, faults)
    })
}

fn object(root: &Field, implied_kind: Option<&str>) -> Object {
    let (kind, version) = (root.get("kind"), root.get("apiVersion").text());
    let group = version.as_ref().and_then(|version| version.value.split('/').next());
    if group.is_some_and(|group| !matches!(group, "core.gardener.cloud" | "seedmanagement.gardener.cloud")) {
        return Object::Other;
    }
    let seed = |kind| Seed::read(root, kind).map_or(Object::Other, |seed| Object::Seed(seed.into()));
    match kind.text().as_ref().map(|kind| kind.value.as_str()).or(implied_kind) {
        Some("Shoot") => Object::Shoot(Shoot::read(root).into()),
        Some("Seed") => seed(SeedKind::Seed),
        Some("Gardenlet") => seed(SeedKind::Gardenlet),
        Some("ManagedSeed") => seed(SeedKind::ManagedSeed),
        Some(other) => {
            let kinds = ["Shoot", "Seed", "Gardenlet", "ManagedSeed"];
            // Passing over a mistyped Shoot would hide it from every rule.
            let distance = |known: &str| strsim::osa_distance(&known.to_lowercase(), &other.trim().to_lowercase());
            if let Some(meant) = kinds.iter().find(|known| distance(known) <= usize::from(group.is_some())) {
                kind.fault(Rule::Unreadable, format!("the kind `{other}` must be written `{meant}`"));
            } else if group.is_some() && !other.starts_with(|first: char| first.is_ascii_alphabetic()) {
                kind.fault(Rule::Unreadable, format!("`{other}` is not a kind"));
            }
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

impl Id {
    pub fn new(namespace: Option<&str>, name: &str) -> Id {
        Id(namespace.map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}").into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An object's name. One without gets a name from its place, so that it is not taken for another.
fn name(metadata: &Field) -> Located<String> {
    metadata.get("name").text().unwrap_or_else(|| {
        let place = metadata.get("name").place();
        let prefix = metadata.get("generateName").value().unwrap_or_default();
        Located { value: format!("{prefix}(unnamed {}:{})", place.file + 1, place.span.start), place }
    })
}
