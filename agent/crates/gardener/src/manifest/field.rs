//! Typed access to an object's fields. A field of the wrong type is reported, and then reads as unset.

use std::cell::RefCell;

use ipnet::IpNet;

use super::node::{Node, Value};
use crate::cidr::{self, Family};
use crate::finding::Finding;
use crate::location::{Located, Location};
use crate::rule::{Rule, Severity};

/// The longest text in a field. No real name, id or range comes near it, and it limits how much a message can quote.
const MAX_TEXT: usize = 512;

/// A field that may be missing.
pub struct Field<'n> {
    node: Option<&'n Node<'n>>,
    location: Location,
    faults: &'n RefCell<Vec<Finding>>,
}

impl<'n> Field<'n> {
    pub fn root(node: &'n Node<'n>, faults: &'n RefCell<Vec<Finding>>) -> Self {
        let &Node { file, span, .. } = node.pairs().first().map_or(node, |[key, _]| key);
        Field { node: Some(node), location: Location { file, span, field: String::new() }, faults }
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
        let field =
            if self.location.field.is_empty() { name.into() } else { [&self.location.field, ".", name].concat() };
        let Some(map) = self.node else { return self.child(None, None, field) };
        if !matches!(map.value, Value::Map(_)) {
            self.report_wrong_type("a mapping");
        }
        if let Some([again, _]) = map.pairs().iter().filter(|[key, _]| key.text() == Some(name)).nth(1) {
            let hint =
                if self.location.field.is_empty() { "is a `---` missing between documents?" } else { "keep one" };
            self.child(None, Some(again), field.clone())
                .fault(Rule::Unreadable, format!("`{field}` is set twice; {hint}"));
        }
        match map.entry(name) {
            Some([key, value]) => self.child(Some(value), Some(key), field),
            None => self.child(None, None, field),
        }
    }

    pub fn items(&self) -> Vec<Field<'n>> {
        match self.node.map(|node| &node.value) {
            Some(Value::List(items)) => (items.iter().enumerate())
                .map(|(index, item)| self.child(Some(item), Some(item), format!("{}[{index}]", self.location.field)))
                .collect(),
            _ => {
                self.report_wrong_type("a list");
                Vec::new()
            }
        }
    }

    /// Whether it is there and not null.
    pub fn is_set(&self) -> bool {
        self.node.is_some()
    }

    pub fn is_empty_list(&self) -> bool {
        self.node.is_some_and(|node| matches!(&node.value, Value::List(items) if items.is_empty()))
    }

    pub fn location(&self) -> Location {
        self.location.clone()
    }

    pub fn located<T>(&self, value: T) -> Located<T> {
        Located { value, location: self.location() }
    }

    pub fn text(&self) -> Option<Located<String>> {
        self.str().map(|text| self.located(text.into()))
    }

    /// The text, unless it is empty.
    pub fn value(&self) -> Option<String> {
        self.str().filter(|text| !text.is_empty()).map(String::from)
    }

    /// Kubernetes reads YAML 1.1, where `yes` and `off` are booleans too. Quotes make no difference here.
    pub fn flag(&self) -> Option<Located<bool>> {
        match self.node?.text().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "y" | "on") => Some(self.located(true)),
            Some("false" | "no" | "n" | "off") => Some(self.located(false)),
            _ => {
                self.report_wrong_type("true or false");
                None
            }
        }
    }

    pub fn number(&self) -> Option<Located<u32>> {
        let number = self.node?.text().and_then(|text| text.strip_suffix(".0").unwrap_or(text).parse().ok());
        if number.is_none() {
            self.report_wrong_type("a whole number");
        }
        number.map(|number| self.located(number))
    }

    /// The range with its host bits cleared. If any were set, that is a finding of the severity `host_bits`.
    pub fn cidr(&self, host_bits: Severity) -> Option<Located<IpNet>> {
        let text = self.str()?;
        let net = cidr::parse(text)
            .map_err(|cause| self.fault(Rule::CidrInvalid, format!("`{text}` is not a CIDR: {cause}")))
            .ok()?;
        if net != net.trunc() {
            let message = format!("{text} has host bits set; write {}", net.trunc());
            self.faults
                .borrow_mut()
                .push(Finding::new(Rule::CidrHostBits, &self.location, message).with_severity(host_bits));
        }
        Some(self.located(net.trunc()))
    }

    /// An `ipFamilies` list, which is IPv4 by default. An invalid list is reported, and reads as empty.
    pub fn families(&self) -> Located<Vec<Family>> {
        let mut families = Vec::new();
        for item in self.items() {
            let family = [Family::V4, Family::V6].into_iter().find(|family| item.str() == Some(family.name()));
            match family.filter(|family| !families.contains(family)) {
                Some(family) => families.push(family),
                None => {
                    item.fault(Rule::IpFamilies, "ipFamilies takes `IPv4` and `IPv6`, each at most once");
                    return self.located(Vec::new());
                }
            }
        }
        if !self.is_set() || self.is_empty_list() {
            families.push(Family::V4);
        }
        self.located(families)
    }

    /// Reports keys that are close to a known one. Other unknown keys pass, since a newer Gardener may know them.
    pub fn check_spelling(&self, known: &[&str]) {
        for [key, _] in self.node.map_or(&[][..], Node::pairs) {
            let Some(name) = key.text().filter(|name| name.len() < 64 && !known.contains(name)) else { continue };
            let distance = |known: &&&str| strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase());
            if let Some(meant) = known.iter().min_by_key(distance).filter(|known| distance(known) <= 1) {
                let field = self.child(None, Some(key), format!("{}.{name}", self.location.field));
                field.fault(Rule::FieldMisspelt, format!("`{name}` is not a field; did you mean `{meant}`?"));
            }
        }
    }

    /// The name in this `metadata` field. An unnamed object gets one from its position, so that no two are confused.
    pub fn object_name(&self) -> Located<String> {
        self.get("name").text().unwrap_or_else(|| {
            let location = self.get("name").location();
            let prefix = self.get("generateName").value().unwrap_or_default();
            Located { value: format!("{prefix}(unnamed {}:{})", location.file + 1, location.span.start), location }
        })
    }

    pub fn fault(&self, rule: Rule, message: impl Into<String>) {
        self.faults.borrow_mut().push(Finding::new(rule, &self.location, message));
    }

    fn str(&self) -> Option<&'n str> {
        match self.node?.text() {
            Some(text) if text.len() <= MAX_TEXT => return Some(text),
            Some(_) => self.report_wrong_type(&format!("at most {MAX_TEXT} bytes long")),
            None => self.report_wrong_type("a single value"),
        }
        None
    }

    /// A missing field has no type, so it is not reported.
    fn report_wrong_type(&self, expected: &str) {
        if self.is_set() {
            self.fault(Rule::FieldType, format!("`{}` must be {expected}", self.location.field));
        }
    }

    /// A finding points at the value if that is a scalar, and otherwise at its key.
    fn child(&self, node: Option<&'n Node<'n>>, key: Option<&Node>, field: String) -> Field<'n> {
        let place = node.filter(|node| node.text().is_some()).map(|node| (node.file, node.span));
        let (file, span) =
            place.or(key.map(|key| (key.file, key.span))).unwrap_or((self.location.file, self.location.span));
        let node = node.filter(|node| !matches!(node.value, Value::Null));
        Field { node, location: Location { file, span, field }, faults: self.faults }
    }
}
