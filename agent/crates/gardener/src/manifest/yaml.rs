//! Builds a tree with positions for one object at a time, so that memory does not grow with a `List`.
//!
//! It works on parser events and not through serde, because an object's kind may come after its fields, and one
//! field of the wrong type must not hide the rest.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{self as granit, Event, Parser, ScalarStyle};

use super::json::{self, Token};
use super::node::{Node, Value};
use crate::finding::Finding;
use crate::location::{Location, Span};
use crate::rule::Rule;

const MAX_DEPTH: usize = 100;
const MAX_VALUES: usize = 1_000_000;
/// The most bytes that all the aliases of one file may expand to.
const MAX_EXPANSION: usize = 256 << 20;
/// What a value counts towards [`MAX_EXPANSION`] besides its text.
const VALUE_WEIGHT: usize = 8;
const NO_ANCHOR: usize = 0;

/// Why the rest of a file cannot be read.
#[derive(Debug)]
pub struct Unreadable {
    pub span: Span,
    pub cause: String,
}

impl Unreadable {
    pub fn in_file(self, file: usize) -> Finding {
        let location = Location { file, span: self.span, field: String::new() };
        Finding::new(Rule::Unreadable, &location, format!("cannot read the file: {}", self.cause))
    }
}

/// Takes an object, and the kind that its list implies: the items of a `ShootList` need not state theirs.
type Visit<'v> = dyn FnMut(&Node, Option<&str>) -> Result<(), Unreadable> + 'v;

/// Visits every document. If a document is a list, it visits the items instead.
pub fn for_each_object(text: &str, file: usize, visit: &mut Visit) -> Result<(), Unreadable> {
    let mut builder = TreeBuilder { file, open: Vec::new(), anchors: HashMap::new(), values: 0, expansion: 0, visit };
    match json::tokens(text) {
        Some(mut tokens) => tokens.try_for_each(|(token, span)| builder.token(token, span)),
        None => builder.parse(text),
    }
}

/// How large a node is with its aliases written out.
#[derive(Clone, Copy)]
struct Size {
    /// In bytes, as [`MAX_EXPANSION`] counts them.
    weight: usize,
    /// How many levels of collections it has.
    height: usize,
}

/// A collection whose end is still to come.
struct OpenCollection<'a> {
    span: Span,
    is_map: bool,
    /// The parser's number for its anchor.
    anchor: usize,
    children: Vec<Node<'a>>,
    size: Size,
}

struct TreeBuilder<'a, 'v> {
    file: usize,
    open: Vec<OpenCollection<'a>>,
    anchors: HashMap<usize, (Node<'a>, Size)>,
    /// Values read since the last object was visited.
    values: usize,
    expansion: usize,
    visit: &'v mut Visit<'v>,
}

impl<'a> TreeBuilder<'a, '_> {
    fn parse(&mut self, text: &'a str) -> Result<(), Unreadable> {
        let locate = |start: &granit::Marker, end: &granit::Marker| Span {
            start: start.byte_offset().unwrap_or(0),
            end: end.byte_offset().unwrap_or(0),
            line: (start.line() as u32).max(1),
            column: start.col() as u32 + 1,
        };
        for event in Parser::new_from_str_with_options(text, granit::options! { emit_comments: false }) {
            let (event, span) = event.map_err(|error| Unreadable {
                span: locate(error.marker(), error.marker()),
                cause: syntax_error(&error, text),
            })?;
            self.event(event, locate(&span.start, &span.end))?;
        }
        Ok(())
    }

    fn event(&mut self, event: Event<'a>, span: Span) -> Result<(), Unreadable> {
        let refuse = |cause| Err(Unreadable { span, cause });
        match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                self.add_scalar(if null { Value::Null } else { Value::Text(value) }, span, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => self.open(false, span, anchor_id),
            Event::MappingStart { anchor_id, .. } => self.open(true, span, anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.close(),
            Event::Alias { anchor_id, .. } => {
                let Some((node, size)) = self.anchors.get(&anchor_id).cloned() else {
                    return refuse("an alias stands inside its own anchor".into());
                };
                self.expansion += size.weight;
                if self.expansion > MAX_EXPANSION {
                    return refuse(format!("its aliases expand past the limit of {} MiB", MAX_EXPANSION >> 20));
                }
                if self.open.len() + size.height > MAX_DEPTH {
                    return refuse(too_deep());
                }
                self.add(node, size, NO_ANCHOR)
            }
            Event::DocumentEnd { .. } => {
                self.anchors = HashMap::new();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn token(&mut self, token: Token<'a>, span: Span) -> Result<(), Unreadable> {
        match token {
            Token::Open { is_map } => self.open(is_map, span, NO_ANCHOR),
            Token::Close => self.close(),
            Token::Scalar(value) => self.add_scalar(value, span, NO_ANCHOR),
            Token::BadEscape => {
                Err(Unreadable { span, cause: "this string has a \\u escape that is no character".into() })
            }
        }
    }

    fn open(&mut self, is_map: bool, span: Span, anchor: usize) -> Result<(), Unreadable> {
        if self.open.len() == MAX_DEPTH {
            return Err(Unreadable { span, cause: too_deep() });
        }
        self.open.push(OpenCollection {
            span,
            is_map,
            anchor,
            children: Vec::new(),
            size: Size { weight: 0, height: 0 },
        });
        Ok(())
    }

    fn close(&mut self) -> Result<(), Unreadable> {
        let Some(OpenCollection { span, is_map, anchor, children, size }) = self.open.pop() else { return Ok(()) };
        let value = if is_map { Value::Map(children.into()) } else { Value::List(children.into()) };
        let size = Size { weight: size.weight + VALUE_WEIGHT, height: size.height + 1 };
        self.add(Node { file: self.file, span, value }, size, anchor)
    }

    fn add_scalar(&mut self, value: Value<'a>, span: Span, anchor: usize) -> Result<(), Unreadable> {
        let node = Node { file: self.file, span, value };
        let size = Size { weight: VALUE_WEIGHT + node.text().map_or(0, str::len), height: 0 };
        self.add(node, size, anchor)
    }

    fn add(&mut self, node: Node<'a>, size: Size, anchor: usize) -> Result<(), Unreadable> {
        self.values += 1;
        if self.values > MAX_VALUES {
            let cause = format!("one object holds more than the limit of {MAX_VALUES} values");
            return Err(Unreadable { span: node.span, cause });
        }
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        if let Some(ReadyObject { implied_kind }) = ready_object(&self.open, &node) {
            self.values = 0;
            return visit_items(&node, implied_kind, self.visit);
        }
        if let Some(parent) = self.open.last_mut() {
            parent.size.weight += size.weight;
            parent.size.height = parent.size.height.max(size.height);
            parent.children.push(node);
        }
        Ok(())
    }
}

/// A node that can be visited and dropped now, without waiting for the end of the list around it.
struct ReadyObject<'k> {
    implied_kind: Option<&'k str>,
}

/// Whether `node`, whose ancestors are `open`, is a document or an item of the outermost list.
fn ready_object<'o>(open: &'o [OpenCollection], node: &Node) -> Option<ReadyObject<'o>> {
    /// How many of a list's first keys are searched for `kind`. The search runs once for each item, so it must be
    /// short.
    const KEYS_SEARCHED: usize = 8;
    match open {
        [] | [OpenCollection { is_map: false, .. }] => Some(ReadyObject { implied_kind: None }),
        [root @ OpenCollection { is_map: true, .. }, OpenCollection { is_map: false, .. }] => {
            let (earlier_pairs, [current_key]) = root.children.as_chunks::<2>() else { return None };
            if current_key.text() != Some("items") {
                return None;
            }
            match earlier_pairs.iter().take(KEYS_SEARCHED).find(|[key, _]| key.text() == Some("kind")) {
                Some([_, kind]) => Some(ReadyObject { implied_kind: Some(kind.text()?.strip_suffix("List")?) }),
                // The list's kind is still to come. An item without a kind of its own has to wait for it.
                None => node.entry("kind").map(|_| ReadyObject { implied_kind: None }),
            }
        }
        _ => None,
    }
}

/// Visits `node`, or its items if it is a sequence or a Kubernetes list. A plain `List` implies the empty kind.
fn visit_items(node: &Node, implied_kind: Option<&str>, visit: &mut Visit) -> Result<(), Unreadable> {
    match &node.value {
        Value::Null => return Ok(()),
        Value::List(items) => return items.iter().try_for_each(|item| visit_items(item, implied_kind, visit)),
        Value::Text(_) | Value::Map(_) => {}
    }
    // Two kinds mean two documents with no `---` between them. The visitor reports that.
    if node.pairs().iter().filter(|[key, _]| key.text() == Some("kind")).count() > 1 {
        return visit(node, None);
    }
    let kind = node.entry("kind").and_then(|[_, kind]| kind.text());
    if let Some(item_kind) = kind.unwrap_or("List").strip_suffix("List")
        && let Some([_, Node { value: Value::List(items), .. }]) = node.entry("items")
    {
        return items.iter().try_for_each(|item| visit_items(item, Some(item_kind), visit));
    }
    visit(node, implied_kind.filter(|kind| !kind.is_empty()))
}

fn too_deep() -> String {
    format!("it nests deeper than the limit of {MAX_DEPTH} levels")
}

fn syntax_error(error: &granit::ScanError, text: &str) -> String {
    // The scanner looks ahead, so it can reach its own, higher limit before the events reach ours.
    if matches!(error.kind(), granit::ErrorKind::RecursionLimitExceeded) {
        return too_deep();
    }
    let line = text.lines().nth(error.marker().line().saturating_sub(1)).unwrap_or_default();
    let hint = if line.contains("{{") {
        "; if it is a template, render it first"
    } else if line.starts_with("<<<<<<<") || text.contains("\n<<<<<<< ") {
        "; it holds a merge conflict"
    } else if line.trim_start_matches(' ').starts_with(['\t', '\u{a0}']) {
        "; indent with plain spaces"
    } else {
        ""
    };
    format!("it is not valid YAML or JSON: {}{hint}", error.info())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each value in the order of the text, with its span.
    fn flat(node: &Node, out: &mut Vec<(Option<String>, Span)>) {
        out.push((node.text().map(String::from), node.span));
        node.items().iter().chain(node.pairs().iter().flatten()).for_each(|child| flat(child, out));
    }

    #[test]
    fn json_gives_the_same_tree_and_positions_as_the_yaml_parser() {
        let value = serde_json::json!({
            "plain": "text", "größe": ["é\u{1f600}", "a\"b\\c\n", "", 1.5e3, -7, true, null], "empty": [{}, []], "null": "null",
        });
        let pretty = format!("{value:#}");
        for text in [value.to_string(), pretty.replace('\n', "\r\n"), pretty] {
            // A comment makes it YAML.
            let [as_json, as_yaml] = [text.clone(), text + " # no JSON"].map(|text| {
                let mut values = Vec::new();
                let parsed = for_each_object(&text, 0, &mut |node, _| {
                    flat(node, &mut values);
                    Ok(())
                });
                parsed.unwrap();
                (json::tokens(&text).is_some(), values)
            });
            assert!(as_json.0 && !as_yaml.0 && as_json.1.len() > 15);
            assert_eq!(as_json.1, as_yaml.1);
        }
    }
}
