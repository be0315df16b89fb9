//! A document as a tree, in which each value knows where it was written.

use std::borrow::Cow;
use std::rc::Rc;

use crate::location::Span;

#[derive(Clone)]
pub struct Node<'a> {
    /// An index into the landscape's files.
    pub file: usize,
    pub span: Span,
    pub value: Value<'a>,
}

#[derive(Clone)]
pub enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    /// Keys and values in turn.
    Map(Rc<[Node<'a>]>),
}

impl<'a> Node<'a> {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A mapping's own keys and values.
    pub fn pairs(&self) -> &[[Node<'a>; 2]] {
        match &self.value {
            Value::Map(nodes) => nodes.as_chunks().0,
            _ => &[],
        }
    }

    /// A key and its value: the mapping's own, or else the first that a merge key (`<<`) brings in.
    pub fn entry(&self, name: &str) -> Option<&[Node<'a>; 2]> {
        let named = |name| self.pairs().iter().filter(move |[key, _]| key.text() == Some(name));
        named(name).next().or_else(|| {
            named("<<").find_map(|[_, merged]| match &merged.value {
                Value::List(maps) => maps.iter().find_map(|map| map.entry(name)),
                _ => merged.entry(name),
            })
        })
    }

    pub fn get(&self, name: &str) -> Option<&Node<'a>> {
        self.entry(name).map(|[_, value]| value)
    }

    pub fn text_at(&self, path: &[&str]) -> Option<&str> {
        path.iter().try_fold(self, |node, name| node.get(name))?.text()
    }

    pub fn items(&self) -> &[Node<'a>] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// Another value at this node's position.
    pub fn with<'b>(&self, value: Value<'b>) -> Node<'b> {
        Node { file: self.file, span: self.span, value }
    }

    /// A copy that outlives the file's text.
    pub fn to_owned(&self) -> Node<'static> {
        self.with(self.value.copy(Node::to_owned))
    }

    /// Like [`Node::to_owned`], with every value at the position of `place`.
    pub fn placed_at(&self, place: &Node) -> Node<'static> {
        place.with(self.value.copy(|child| child.placed_at(place)))
    }
}

impl<'a> Value<'a> {
    fn copy(&self, child: impl Fn(&Node<'a>) -> Node<'static>) -> Value<'static> {
        match self {
            Value::Null => Value::Null,
            Value::Text(text) => Value::Text(text.to_string().into()),
            Value::List(nodes) => Value::List(nodes.iter().map(child).collect()),
            Value::Map(nodes) => Value::Map(nodes.iter().map(child).collect()),
        }
    }
}
