//! Builds a kustomization, as far as that decides the names and the fields of its objects.

use std::path::{Component, Path, PathBuf};

use super::node::{Node, Value};
use super::object::is_checked;
use super::{patch, yaml};
use crate::finding::Finding;
use crate::location::Location;
use crate::rule::Rule;

/// The names that kustomize looks for in a folder.
pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The keys that are applied, and those that change nothing that is checked. Any other draws a warning.
const KNOWN_KEYS: &str = "resources bases components patches patchesStrategicMerge patchesJson6902 namespace namePrefix \
    nameSuffix apiVersion kind metadata labels commonLabels commonAnnotations images imageTags replicas crds openapi \
    configurations configMapGenerator secretGenerator generatorOptions helmGlobals sortOptions buildMetadata validators";
const MAX_DEPTH: usize = 32;
/// For one kustomization. A base counts each time that it is included.
const MAX_BYTES: usize = 256 << 20;
const MAX_FILES: usize = 50_000;

/// Where a kustomization's files come from.
pub trait Files {
    /// `None` if there is no such file, as for a folder or a URL. The error is the cause.
    fn read(&mut self, path: &Path) -> Option<Result<String, String>>;
}

/// What a kustomization comes to. Positions count its files from `first_file` on.
pub struct Built {
    pub objects: Vec<Node<'static>>,
    /// Each name, and its text.
    pub files: Vec<(String, String)>,
    pub faults: Vec<Finding>,
}

pub fn build(path: &Path, first_file: usize, source: &mut dyn Files) -> Built {
    let mut builder = Builder {
        source,
        first_file,
        files: Vec::new(),
        faults: Vec::new(),
        bytes: 0,
        is_stopped: false,
        is_component: false,
    };
    let mut objects = Vec::new();
    if let Some(kustomization) = builder.load(path).and_then(|documents| documents.into_iter().next()) {
        builder.is_component = kustomization.text_at(&["kind"]) == Some("Component");
        builder.apply(&kustomization, path, &mut objects, 0);
    }
    let objects = objects.into_iter().map(|object| object.node).collect();
    Built { objects, files: builder.files, faults: builder.faults }
}

struct Builder<'s> {
    source: &'s mut dyn Files,
    first_file: usize,
    files: Vec<(String, String)>,
    faults: Vec<Finding>,
    bytes: usize,
    /// A limit was passed.
    is_stopped: bool,
    /// What is built is a component, so the objects that it patches are elsewhere.
    is_component: bool,
}

struct Object {
    node: Node<'static>,
    /// As it was before each renaming. A patch may name it by any of them.
    former: Vec<Node<'static>>,
}

impl Builder<'_> {
    /// Adds a kustomization's resources to `objects`, and changes them all as it says.
    fn apply(&mut self, kustomization: &Node<'static>, path: &Path, objects: &mut Vec<Object>, depth: usize) {
        let folder = path.parent().unwrap_or(Path::new(""));
        let list = |key| kustomization.get(key).map_or(&[][..], Node::items);
        for entry in list("resources").iter().chain(list("bases")) {
            let path = join(folder, entry);
            match self.load(&path) {
                Some(nodes) => objects.extend(nodes.into_iter().map(|node| Object { node, former: Vec::new() })),
                None => {
                    let mut own = Vec::new();
                    self.include(entry, &path, &mut own, depth);
                    objects.append(&mut own);
                }
            }
        }
        for entry in list("components") {
            self.include(entry, &join(folder, entry), objects, depth);
        }
        for entry in list("patchesStrategicMerge").iter().chain(list("patches")) {
            self.patch(entry, folder, objects);
        }
        objects.iter_mut().for_each(|object| object.rename(kustomization));
        for entry in list("patchesJson6902") {
            self.patch(entry, folder, objects);
        }
        for [key, _] in kustomization.pairs() {
            if !KNOWN_KEYS.split(' ').any(|known| key.text() == Some(known)) {
                self.pass_over(key, "this key", objects);
            }
        }
    }

    /// A folder on another host has nothing to check.
    fn include(&mut self, entry: &Node, folder: &Path, objects: &mut Vec<Object>, depth: usize) {
        if depth == MAX_DEPTH {
            return self.stop(location(entry), format!("it includes itself, or nests deeper than {MAX_DEPTH} levels"));
        }
        let found = FILE_NAMES.iter().map(|name| folder.join(name)).find_map(|path| Some((self.load(&path)?, path)));
        match found {
            Some((documents, path)) => {
                if let Some(kustomization) = documents.first() {
                    self.apply(kustomization, &path, objects, depth + 1);
                }
            }
            None if is_remote(entry) => {}
            None => self.warn(entry, "there is no such file, and no such folder with a kustomization"),
        }
    }

    fn patch(&mut self, entry: &Node<'static>, folder: &Path, objects: &mut Vec<Object>) {
        let source = entry.get("path").or(entry.get("patch")).unwrap_or(entry);
        let is_inline = entry.get("patch").is_some() || source.text().is_some_and(|text| text.contains('\n'));
        let documents = if is_inline { inline(source) } else { self.load(&join(folder, source)) };
        if documents.is_none() && !is_inline && !is_remote(source) {
            return self.warn(source, "there is no such file, so this patch is not applied");
        }
        let target = entry.get("target");
        let Some(documents) = documents.filter(|_| target.is_none_or(is_plain)) else {
            return self.pass_over(source, "this patch", objects);
        };
        for document in &documents {
            let is_meant = |object: &Object| object.is_meant_by(target, document);
            // kustomize refuses this too, but lets a target match nothing.
            if target.is_none() && !self.is_component && is_checked(document) && !objects.iter().any(is_meant) {
                self.warn(document, "no object has the kind, name and namespace of this patch, so it is not applied");
            }
            let mut has_failed = false;
            for object in objects.iter_mut().filter(|object| is_meant(object)) {
                match document.get("op") {
                    Some(_) => match patch::apply(&object.node, document) {
                        Some(node) => object.node = node,
                        None => has_failed = true,
                    },
                    None => object.merge(document),
                }
            }
            objects.retain(|object| !matches!(object.node.value, Value::Null));
            if has_failed {
                self.pass_over(document, "this operation", objects);
            }
        }
    }

    /// The objects of a file, up to its first syntax error. `None` if there is no such file.
    fn load(&mut self, path: &Path) -> Option<Vec<Node<'static>>> {
        let read = if self.is_stopped { None } else { self.source.read(path) }?;
        let (file, mut nodes) = (self.first_file + self.files.len(), Vec::new());
        let (text, fault) = match read {
            Ok(text) => {
                let parsed = yaml::for_each_object(&text, file, &mut |node, _| {
                    nodes.push(node.to_owned());
                    Ok(())
                });
                (text, parsed.err())
            }
            Err(cause) => (String::new(), Some(yaml::Unreadable { span: Default::default(), cause })),
        };
        self.faults.extend(fault.map(|fault| fault.in_file(file)));
        self.bytes += text.len();
        self.files.push((path.to_string_lossy().into_owned(), text));
        if self.bytes > MAX_BYTES || self.files.len() > MAX_FILES {
            let cause = format!("its kustomization takes in more than {MAX_FILES} files or {} MiB", MAX_BYTES >> 20);
            self.stop(Location { file, ..Location::default() }, cause);
        }
        Some(nodes)
    }

    fn stop(&mut self, at: Location, cause: String) {
        if !std::mem::replace(&mut self.is_stopped, true) {
            self.faults.push(yaml::Unreadable { span: at.span, cause }.in_file(at.file));
        }
    }

    /// It matters only where there is something to check.
    fn pass_over(&mut self, at: &Node, what: &str, objects: &[Object]) {
        if objects.iter().any(|object| is_checked(&object.node)) {
            self.warn(
                at,
                format!("{what} is not applied; to check its result, use `kustomize build | twinat check -`"),
            );
        }
    }

    /// Past a limit no file is read, which says nothing about the files.
    fn warn(&mut self, at: &Node, message: impl Into<String>) {
        if !self.is_stopped {
            self.faults.push(Finding::new(Rule::KustomizePartial, &location(at), message));
        }
    }
}

impl Object {
    /// A patch without a target names its object itself.
    fn is_meant_by(&self, target: Option<&Node>, patch: &Node) -> bool {
        let named = |key| target.map_or_else(|| patch.text_at(&["metadata", key]), |target| target.text_at(&[key]));
        let has = |node: &Node, key| named(key).is_none_or(|wanted| node.text_at(&["metadata", key]) == Some(wanted));
        let kind = target.unwrap_or(patch).text_at(&["kind"]);
        let any_name = named("name") == Some(".*");
        kind.map_or(target.is_some(), |kind| self.node.text_at(&["kind"]) == Some(kind))
            && self
                .former
                .iter()
                .chain([&self.node])
                .any(|node| (any_name || has(node, "name")) && has(node, "namespace"))
    }

    /// The patch's own name and namespace only say which object it means.
    fn merge(&mut self, change: &Node<'static>) {
        let mut merged = patch::merge(&self.node, change);
        for key in ["name", "namespace"] {
            let own = self.node.get("metadata").and_then(|metadata| metadata.get(key));
            merged = patch::with_metadata(&merged, key, own.cloned().unwrap_or_else(|| change.with(Value::Null)));
        }
        self.node = merged;
    }

    fn rename(&mut self, kustomization: &Node<'static>) {
        self.former.push(self.node.clone());
        if let Some(namespace) = kustomization.get("namespace") {
            self.node = patch::with_metadata(&self.node, "namespace", namespace.clone());
        }
        let [prefix, suffix] =
            ["namePrefix", "nameSuffix"].map(|key| kustomization.text_at(&[key]).unwrap_or_default());
        if let Some(name) = self.node.get("metadata").and_then(|metadata| metadata.get("name")) {
            let text = format!("{prefix}{}{suffix}", name.text().unwrap_or_default());
            self.node = patch::with_metadata(&self.node, "name", name.with(Value::Text(text.into())));
        }
    }
}

/// Whether a target picks objects by kind, name and namespace alone, with no selector and no pattern but "any name".
fn is_plain(target: &Node) -> bool {
    let is_literal =
        |key| target.text_at(&[key]).is_none_or(|text| !text.contains(['*', '+', '?', '[', '(', '|', '^', '$']));
    (is_literal("name") || target.text_at(&["name"]) == Some(".*"))
        && is_literal("namespace")
        && ["labelSelector", "annotationSelector"].iter().all(|key| target.get(key).is_none())
}

fn is_remote(entry: &Node) -> bool {
    entry.text().is_some_and(|text| text.contains("://") || text.starts_with("git@") || text.starts_with("github.com/"))
}

/// The documents of a patch that is written into the kustomization. All their values have the position of its text.
fn inline(source: &Node<'static>) -> Option<Vec<Node<'static>>> {
    let mut nodes = Vec::new();
    let parsed = yaml::for_each_object(source.text()?, source.file, &mut |node, _| {
        nodes.push(node.placed_at(source));
        Ok(())
    });
    parsed.ok().map(|()| nodes)
}

/// Like kustomize, this resolves `..` by the text alone, and so does not follow a link first.
fn join(folder: &Path, entry: &Node) -> PathBuf {
    let mut path = folder.to_owned();
    for part in Path::new(entry.text().unwrap_or_default()).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() => _ = path.pop(),
            part => path.push(part),
        }
    }
    path
}

fn location(node: &Node) -> Location {
    Location { file: node.file, span: node.span, field: String::new() }
}
