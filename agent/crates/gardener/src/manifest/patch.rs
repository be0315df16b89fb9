//! Changes an object as kustomize's two kinds of patch do. Each value keeps the position at which it was written.

use super::node::{Node, Value};

type Owned = Node<'static>;

/// One operation of a JSON patch (RFC 6902).
#[derive(Clone, Copy)]
enum Edit<'n> {
    Add(&'n Owned),
    Replace(&'n Owned),
    Remove,
}

/// A strategic merge. Kustomize has no schema for Gardener's kinds, so a list is replaced whole.
pub fn merge(base: &Owned, patch: &Owned) -> Owned {
    let are_maps = matches!((&base.value, &patch.value), (Value::Map(_), Value::Map(_)));
    match patch.text_at(&["$patch"]) {
        Some("delete") => return patch.with(Value::Null),
        Some("replace") => return patch.clone(),
        _ if !are_maps => return patch.clone(),
        _ => {}
    }
    let is_untouched = |[key, _]: &&[Owned; 2]| key.text().is_none_or(|key| patch.entry(key).is_none());
    let merged = |[key, value]: &[Owned; 2]| match key.text().and_then(|key| base.get(key)) {
        Some(former) => [key.clone(), merge(former, value)],
        None => [key.clone(), value.clone()],
    };
    let pairs = base.pairs().iter().filter(is_untouched).cloned().chain(patch.pairs().iter().map(merged));
    base.with(Value::Map(pairs.flatten().collect()))
}

/// The object with one key of its `metadata` set.
pub fn with_metadata(object: &Owned, key: &str, value: Owned) -> Owned {
    edit(object, &["metadata".into(), key.into()], Edit::Add(&value)).unwrap_or_else(|| object.clone())
}

/// `None` if the operation is not `add`, `replace` or `remove`, or its path leads nowhere.
pub fn apply(object: &Owned, operation: &Owned) -> Option<Owned> {
    let change = match operation.text_at(&["op"])? {
        "add" => Edit::Add(operation.get("value")?),
        "replace" => Edit::Replace(operation.get("value")?),
        "remove" => Edit::Remove,
        _ => return None,
    };
    let steps = operation.text_at(&["path"])?.strip_prefix('/')?.split('/');
    edit(object, &steps.map(|step| step.replace("~1", "/").replace("~0", "~")).collect::<Vec<_>>(), change)
}

fn edit(node: &Owned, path: &[String], change: Edit) -> Option<Owned> {
    let (step, rest) = path.split_first()?;
    let new_child = |child: Option<&Owned>| match change {
        _ if !rest.is_empty() => edit(child?, rest, change),
        Edit::Add(value) | Edit::Replace(value) => Some(value.clone()),
        Edit::Remove => Some(child?.with(Value::Null)),
    };
    match &node.value {
        Value::Map(_) => {
            let child = new_child(node.get(step))?;
            let key =
                node.entry(step).map_or_else(|| child.with(Value::Text(step.clone().into())), |[key, _]| key.clone());
            let others = node.pairs().iter().filter(|[key, _]| key.text() != Some(step)).flatten().cloned();
            Some(node.with(Value::Map(others.chain([key, child]).collect())))
        }
        Value::List(items) => {
            let index = if step == "-" { items.len() } else { step.parse().ok().filter(|&at| at <= items.len())? };
            let (child, mut items) = (new_child(items.get(index))?, items.to_vec());
            match change {
                Edit::Add(_) if rest.is_empty() => items.insert(index, child),
                Edit::Remove if rest.is_empty() => _ = items.remove(index),
                _ => *items.get_mut(index)? = child,
            }
            Some(node.with(Value::List(items.into())))
        }
        Value::Null | Value::Text(_) => None,
    }
}
