//! Reads a crate's sources into modules: what each defines, imports and names. Test-only items are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

use crate::tree::read;

/// The segments of a path such as `crate::peer::Session`.
pub type ItemPath = Vec<String>;

/// A position in [`Crate::modules`]. The root is 0.
pub type ModuleId = usize;

#[derive(Default)]
pub struct Crate {
    pub modules: Vec<Module>,
    /// The module that defines each `macro_rules!` macro. Such macros can be called without an import.
    pub macros: BTreeMap<String, ModuleId>,
    /// Every file outside tests, with the lines that its test-only items take.
    pub test_lines: BTreeMap<PathBuf, Vec<RangeInclusive<usize>>>,
}

#[derive(Default)]
pub struct Module {
    /// Relative to the repository. An inline module has its parent's file.
    pub file: PathBuf,
    pub parent: Option<ModuleId>,
    pub children: BTreeMap<String, ModuleId>,
    pub items: BTreeSet<String>,
    /// A `use` inside a function counts as one of its module.
    pub imports: Vec<Import>,
    /// The paths in types, expressions, patterns and macro calls.
    pub inline_paths: BTreeSet<ItemPath>,
    pub macro_calls: BTreeSet<String>,
}

pub struct Import {
    pub path: ItemPath,
    /// The name that it binds, or `None` for a glob.
    pub name: Option<String>,
    pub is_reexport: bool,
}

impl Crate {
    /// Follows the `mod` declarations from `root_file`, which is relative to `repository`.
    pub fn load(repository: &Path, root_file: &Path) -> Crate {
        let mut krate = Crate::default();
        krate.modules.push(Module { file: root_file.into(), ..Module::default() });
        let folder = root_file.parent().unwrap().into();
        Reader { repository, krate: &mut krate, module: 0, folder, variables: Vec::new() }.read_file();
        krate
    }
}

struct Reader<'a> {
    repository: &'a Path,
    krate: &'a mut Crate,
    module: ModuleId,
    /// Where the files of this module's children are.
    folder: PathBuf,
    /// The variables bound so far in the current function. They hide functions of the same name.
    variables: Vec<String>,
}

impl Reader<'_> {
    fn current(&mut self) -> &mut Module {
        &mut self.krate.modules[self.module]
    }

    fn read_file(&mut self) {
        let file = self.current().file.clone();
        let text = read(self.repository, &file);
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        if !is_test_only(&syntax.attrs) {
            self.krate.test_lines.entry(file).or_default();
            self.visit_file(&syntax);
        }
    }

    /// Notes the lines of `node` if it is test-only, and returns whether it is.
    fn skip_test_code(&mut self, attributes: &[Attribute], node: &impl Spanned) -> bool {
        if !is_test_only(attributes) {
            return false;
        }
        let (file, span) = (self.current().file.clone(), node.span());
        self.krate.test_lines.entry(file).or_default().push(span.start().line..=span.end().line);
        true
    }

    fn add_imports(&mut self, mut path: ItemPath, tree: &UseTree, is_reexport: bool) {
        let (last, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_imports(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_imports(path.clone(), tree, is_reexport));
            }
            UseTree::Glob(_) => return self.current().imports.push(Import { path, name: None, is_reexport }),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if last != "self" || path.is_empty() {
            path.push(last.to_string());
        }
        let name = rename.or_else(|| path.last().cloned());
        self.current().imports.push(Import { path, name, is_reexport });
    }

    fn add_inline_path(&mut self, path: ItemPath) {
        let is_variable = matches!(&path[..], [name] if name == "self" || self.variables.contains(name));
        if !is_variable {
            self.current().inline_paths.insert(path);
        }
    }

    /// The arguments of a macro have no known syntax, so every run of names joined by `::` is taken as a path.
    fn scan_tokens(&mut self, tokens: TokenStream) {
        let is = |token: &TokenTree, symbol| matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol);
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let [token, tail @ ..] = rest {
            rest = tail;
            match token {
                TokenTree::Group(group) => self.scan_tokens(group.stream()),
                TokenTree::Ident(first) => {
                    let mut path = vec![first.to_string()];
                    while let [colon, second_colon, TokenTree::Ident(next), tail @ ..] = rest
                        && is(colon, ':')
                        && is(second_colon, ':')
                    {
                        path.push(next.to_string());
                        rest = tail;
                    }
                    let is_label = matches!(rest, [TokenTree::Punct(next), ..]
                        if matches!(next.as_char(), ':' | '=') && next.spacing() == Spacing::Alone);
                    if path.len() > 1 || !is_label {
                        self.add_inline_path(path);
                    }
                }
                // A name after one dot is a field or a method. After two it is the end of a range.
                dot if is(dot, '.') => match rest {
                    [TokenTree::Ident(_), tail @ ..] => rest = tail,
                    [second_dot, tail @ ..] if is(second_dot, '.') => rest = tail,
                    _ => {}
                },
                _ => {}
            }
        }
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = attributes_and_name(item);
        if self.skip_test_code(attributes, item) {
            return;
        }
        if let Some(name) = name {
            self.current().items.insert(name.to_string());
            if matches!(item, Item::Macro(_)) {
                self.krate.macros.insert(name.to_string(), self.module);
            }
        }
        let outer_variables = std::mem::take(&mut self.variables);
        visit::visit_item(self, item);
        self.variables = outer_variables;
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !self.skip_test_code(&method.attrs, method) {
            visit::visit_impl_item_fn(self, method);
            self.variables.clear();
        }
    }

    fn visit_item_mod(&mut self, declaration: &syn::ItemMod) {
        let is_moved = declaration.attrs.iter().any(|attribute| attribute.path().is_ident("path"));
        assert!(!is_moved, "{}: #[path] hides where a module is", self.current().file.display());
        let name = declaration.ident.to_string();
        let folder = self.folder.join(name.trim_start_matches("r#"));
        let file = match declaration.content {
            Some(_) => self.current().file.clone(),
            None if self.repository.join(&folder).join("mod.rs").exists() => folder.join("mod.rs"),
            None => folder.with_extension("rs"),
        };
        let module = self.krate.modules.len();
        self.krate.modules.push(Module { file, parent: Some(self.module), ..Module::default() });
        self.current().children.insert(name, module);
        let mut child = Reader { repository: self.repository, krate: self.krate, module, folder, variables: vec![] };
        match &declaration.content {
            Some((_, items)) => items.iter().for_each(|item| child.visit_item(item)),
            None => child.read_file(),
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_imports(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        let name = pattern.ident.to_string();
        if name.starts_with(char::is_uppercase) {
            self.add_inline_path(vec![name]);
        } else {
            self.variables.push(name);
        }
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_inline_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let name = call.path.segments.last().unwrap().ident.to_string();
        self.current().macro_calls.insert(name);
        self.visit_path(&call.path);
        self.scan_tokens(call.tokens.clone());
    }

    /// Attributes can hold code too, as in `#[arg(value_parser = crate::config::parse)]`.
    fn visit_attribute(&mut self, attribute: &Attribute) {
        if let syn::Meta::List(list) = &attribute.meta {
            self.scan_tokens(list.tokens.clone());
        }
    }

    /// `pub(super)` and `pub(in crate::peer)` import nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    conditions.filter(|list| list.path.is_ident("cfg")).any(|list| {
        let condition = list.tokens.to_string().replace(' ', "");
        condition == "test" || condition.starts_with("all(test,")
    })
}

/// An item's attributes, and the name that it defines. Modules and imports have their own lists, so they give none.
fn attributes_and_name(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Union(item) => (&item.attrs, Some(&item.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Mod(item) => (&item.attrs, None),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}
