//! The finding for a fixed field that has changed.

use crate::finding::Finding;
use crate::location::Location;
use crate::rule::Rule;

pub fn changed<T: PartialEq + ToString>(location: &Location, was: Option<T>, now: Option<T>) -> Option<Finding> {
    (was != now).then(|| {
        let [was, now] = [was, now].map(|value| value.map_or("unset".into(), |value| value.to_string()));
        Finding::new(
            Rule::Immutable,
            location,
            format!("`{}` cannot change: it was {was}, and is now {now}", location.field),
        )
    })
}
