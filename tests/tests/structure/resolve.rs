//! Follows each path through imports and re-exports to the file that defines what it names.

use std::path::PathBuf;

use crate::parse::{Crate, ItemPath, ModuleId};

/// One path in one file, and where it leads.
pub struct Reference {
    pub from: PathBuf,
    /// The file that defines the item. For another crate's item, the last file of this crate that imports it.
    pub to: PathBuf,
    /// The path as it is written.
    pub written: String,
    /// The files of the modules that the path names on its way, such as that of `config` in `crate::config::Key`.
    pub through: Vec<PathBuf>,
    /// The full path, if the item is another crate's.
    pub external: Option<ItemPath>,
    /// False for re-exports, for other crates' items, and for the import of a module, whose uses count one by one.
    pub is_dependency: bool,
}

enum Target {
    Module(ModuleId),
    Item(ModuleId),
    External { imported_by: ModuleId, path: ItemPath },
}

/// A module and a function may have the same name. The place of the name in a path tells which one is meant.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Module,
    Item,
}

pub fn references(krate: &Crate) -> Vec<Reference> {
    let mut resolver = Resolver { krate, in_progress: Vec::new() };
    let mut references = Vec::new();
    for (id, module) in krate.modules.iter().enumerate() {
        for import in &module.imports {
            let mut path = import.path.clone();
            let target = match (&import.name, resolver.resolve(id, &path, Wanted::Module)) {
                (Some(_), _) => resolver.resolve(id, &path, Wanted::Item),
                (None, Target::Module(source)) if !krate.modules[source].items.is_empty() => Target::Item(source),
                (None, target) => target,
            };
            if import.name.is_none() {
                path.push("*".into());
            }
            let mut reference = resolver.reference(id, &path, target);
            reference.is_dependency &= !import.is_reexport;
            references.push(reference);
        }
        for path in &module.inline_paths {
            match resolver.resolve(id, path, Wanted::Item) {
                // Code cannot name a module alone, so this is a variable or a keyword with a module's name.
                Target::Module(_) => {}
                target => references.push(resolver.reference(id, path, target)),
            }
        }
        for name in module.macro_calls.iter().filter(|&name| !module.items.contains(name)) {
            if let Some(&definition) = krate.macros.get(name) {
                references.push(resolver.reference(id, &[format!("{name}!")], Target::Item(definition)));
            }
        }
    }
    references
}

struct Resolver<'a> {
    krate: &'a Crate,
    /// The lookups under way. Globs may import each other, and `use anyhow::anyhow` begins with the name it binds.
    in_progress: Vec<(ModuleId, String)>,
}

impl Resolver<'_> {
    fn reference(&mut self, from: ModuleId, path: &[String], target: Target) -> Reference {
        let krate = self.krate;
        let file = |module: ModuleId| krate.modules[module].file.clone();
        let through = (1..path.len()).filter_map(|length| match self.resolve(from, &path[..length], Wanted::Module) {
            Target::Module(module) => Some(file(module)),
            _ => None,
        });
        let through = through.collect();
        let is_dependency = matches!(target, Target::Item(_));
        let (to, external) = match target {
            Target::Module(module) | Target::Item(module) => (module, None),
            Target::External { imported_by, path } => (imported_by, Some(path)),
        };
        Reference { from: file(from), to: file(to), written: path.join("::"), through, external, is_dependency }
    }

    fn resolve(&mut self, from: ModuleId, path: &[String], wanted: Wanted) -> Target {
        let mut module = from;
        for (index, name) in path.iter().enumerate() {
            let rest = &path[index + 1..];
            let found = match name.as_str() {
                "crate" => Some(Target::Module(0)),
                "self" => Some(Target::Module(module)),
                "super" => self.krate.modules[module].parent.map(Target::Module),
                _ => self.look_up(module, name, if rest.is_empty() { wanted } else { Wanted::Module }),
            };
            match found {
                Some(Target::Module(next)) => module = next,
                Some(Target::Item(definition)) => return Target::Item(definition),
                Some(Target::External { imported_by, path }) => {
                    return Target::External { imported_by, path: [&path, rest].concat() };
                }
                None if index == 0 => return Target::External { imported_by: from, path: path.to_vec() },
                // The code compiles, so a macro call in that module defines the item.
                None => return Target::Item(module),
            }
        }
        Target::Module(module)
    }

    fn look_up(&mut self, id: ModuleId, name: &str, wanted: Wanted) -> Option<Target> {
        let module = &self.krate.modules[id];
        let child = module.children.get(name).copied().map(Target::Module);
        if wanted == Wanted::Module && child.is_some() {
            return child;
        }
        let item = module.items.contains(name).then_some(Target::Item(id));
        if wanted == Wanted::Item && item.is_some() {
            return item;
        }
        let lookup = (id, name.to_owned());
        if self.in_progress.contains(&lookup) {
            return child.or(item);
        }
        self.in_progress.push(lookup);
        let import = module.imports.iter().find(|import| import.name.as_deref() == Some(name));
        let imported = import.map(|import| self.resolve(id, &import.path, wanted));
        let found = imported.or(child).or(item).or_else(|| self.look_up_in_globs(id, name, wanted));
        self.in_progress.pop();
        found
    }

    fn look_up_in_globs(&mut self, id: ModuleId, name: &str, wanted: Wanted) -> Option<Target> {
        let mut globs = self.krate.modules[id].imports.iter().filter(|import| import.name.is_none());
        globs.find_map(|glob| match self.resolve(id, &glob.path, Wanted::Module) {
            Target::Module(source) => self.look_up(source, name, wanted),
            _ => None,
        })
    }
}
