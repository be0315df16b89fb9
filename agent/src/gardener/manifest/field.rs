//! Typed access to an object's fields. A field of the wrong type is reported, and then reads as unset.

use std::cell::RefCell;

use ipnet::IpNet;

use super::yaml::{Node, Span, Value};
use crate::gardener::cidr::{self, Family};
use crate::gardener::finding::Finding;
use crate::gardener::{Rule, Severity};

/// No name, id or range comes near this, and it bounds what a message repeats.
const MAX_TEXT: usize = 512;

/// Where a field stands. For one that is missing, the span is that of its nearest parent.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// An index into the landscape's files.
    pub file: usize,
    pub span: Span,
    /// Such as `spec.networking.pods`.
    pub field: String,
}

#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub place: Place,
}

/// A field that may be missing.
pub struct Field<'n> {
    node: Option<&'n Node<'n>>,
    place: Place,
    faults: &'n RefCell<Vec<Finding>>,
}

impl<'n> Field<'n> {
    pub fn root(node: &'n Node<'n>, file: usize, faults: &'n RefCell<Vec<Finding>>) -> Self {
        let span = node.pairs().first().map_or(node.span, |[key, _]| key.span);
        Field { node: Some(node), place: Place { file, span, field: String::new() }, faults }
    }

    /// The field at a dotted path below this one.
    pub fn get(&self, path: &str) -> Field<'n> {
        match path.split_once('.') {
            Some((key, rest)) => self.key(key).get(rest),
            None => self.key(path),
        }
    }

    /// The field under one key, which may hold dots.
    pub fn key(&self, name: &str) -> Field<'n> {
        let field = if self.place.field.is_empty() { name.into() } else { [&self.place.field, ".", name].concat() };
        let Some(map) = self.node else { return self.child(None, self.place.span, field) };
        if !matches!(map.value, Value::Map(_)) {
            self.wrong_type::<()>("a mapping");
        }
        if let Some([again, _]) = map.pairs().iter().filter(|[key, _]| key.text() == Some(name)).nth(1) {
            let hint = if self.place.field.is_empty() { "is a `---` missing between documents?" } else { "keep one" };
            self.child(None, again.span, field.clone())
                .fault(Rule::Unreadable, format!("`{field}` is set twice; {hint}"));
        }
        match map.entry(name) {
            Some([key, value]) => self.child(Some(value), key.span, field),
            None => self.child(None, self.place.span, field),
        }
    }

    pub fn items(&self) -> Vec<Field<'n>> {
        match self.node.map(|node| &node.value) {
            Some(Value::List(items)) => (items.iter().enumerate())
                .map(|(index, item)| self.child(Some(item), item.span, format!("{}[{index}]", self.place.field)))
                .collect(),
            _ => self.wrong_type("a list").unwrap_or_default(),
        }
    }

    /// Whether it is there and not null.
    pub fn is_set(&self) -> bool {
        self.node.is_some()
    }

    pub fn is_empty_list(&self) -> bool {
        self.node.is_some_and(|node| matches!(&node.value, Value::List(items) if items.is_empty()))
    }

    pub fn place(&self) -> Place {
        self.place.clone()
    }

    pub fn with<T>(&self, value: T) -> Located<T> {
        Located { value, place: self.place() }
    }

    pub fn text(&self) -> Option<Located<String>> {
        self.str().map(|text| self.with(text.into()))
    }

    /// The text, unless it is empty.
    pub fn value(&self) -> Option<String> {
        self.str().filter(|text| !text.is_empty()).map(String::from)
    }

    /// Kubernetes reads YAML 1.1, where `yes` and `off` are booleans too. Quotes make no difference here.
    pub fn flag(&self) -> Option<Located<bool>> {
        match self.node?.text().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "y" | "on") => Some(self.with(true)),
            Some("false" | "no" | "n" | "off") => Some(self.with(false)),
            _ => self.wrong_type("true or false"),
        }
    }

    pub fn number(&self) -> Option<Located<u32>> {
        let number = self.node?.text().and_then(|text| text.strip_suffix(".0").unwrap_or(text).parse().ok());
        number.map(|number| self.with(number)).or_else(|| self.wrong_type("a whole number"))
    }

    /// The range with its host bits cleared. Having them is a finding of the given severity.
    pub fn cidr(&self, host_bits: Severity) -> Option<Located<IpNet>> {
        let text = self.str()?;
        let net = cidr::parse(text)
            .map_err(|cause| self.fault(Rule::CidrInvalid, format!("`{text}` is not a CIDR: {cause}")))
            .ok()?;
        if net != net.trunc() {
            let message = format!("{text} has host bits set; write {}", net.trunc());
            self.faults.borrow_mut().push(Finding::new(Rule::CidrHostBits, &self.place, message).severity(host_bits));
        }
        Some(self.with(net.trunc()))
    }

    /// An `ipFamilies` list, which is IPv4 by default. It comes back empty if it is at fault.
    pub fn families(&self) -> Located<Vec<Family>> {
        let mut families = Vec::new();
        for item in self.items() {
            let family = [Family::V4, Family::V6].into_iter().find(|family| item.str() == Some(family.name()));
            match family.filter(|family| !families.contains(family)) {
                Some(family) => families.push(family),
                None => {
                    item.fault(Rule::IpFamilies, "ipFamilies takes `IPv4` and `IPv6`, each at most once");
                    return self.with(Vec::new());
                }
            }
        }
        if !self.is_set() || self.is_empty_list() {
            families.push(Family::V4);
        }
        self.with(families)
    }

    /// Reports keys that are close to a known one. Others may come from a newer Gardener, and pass.
    pub fn spelling(&self, known: &[&str]) {
        for [key, _] in self.node.map_or(&[][..], Node::pairs) {
            let Some(name) = key.text().filter(|name| name.len() < 64 && !known.contains(name)) else { continue };
            let distance = |known: &&&str| strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase());
            if let Some(meant) = known.iter().min_by_key(distance).filter(|known| distance(known) <= 1) {
                let field = self.child(None, key.span, format!("{}.{name}", self.place.field));
                field.fault(Rule::FieldMisspelt, format!("`{name}` is not a field; did you mean `{meant}`?"));
            }
        }
    }

    pub fn fault(&self, rule: Rule, message: impl Into<String>) {
        self.faults.borrow_mut().push(Finding::new(rule, &self.place, message));
    }

    fn str(&self) -> Option<&'n str> {
        match self.node?.text() {
            Some(text) if text.len() > MAX_TEXT => self.wrong_type(&format!("at most {MAX_TEXT} bytes long")),
            Some(text) => Some(text),
            None => self.wrong_type("a single value"),
        }
    }

    fn wrong_type<T>(&self, expected: &str) -> Option<T> {
        self.node?;
        self.fault(Rule::FieldType, format!("`{}` must be {expected}", self.place.field));
        None
    }

    /// A text is underlined itself, and anything else by its key.
    fn child(&self, node: Option<&'n Node<'n>>, key: Span, field: String) -> Field<'n> {
        let span = node.filter(|node| node.text().is_some()).map_or(key, |node| node.span);
        let node = node.filter(|node| !matches!(node.value, Value::Null));
        Field { node, place: Place { file: self.place.file, span, field }, faults: self.faults }
    }
}
