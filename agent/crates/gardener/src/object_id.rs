//! The name of a shoot, a seed or a credentials binding.

use std::fmt;
use std::sync::Arc;

/// `namespace/name`, or the name alone for a seed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(Arc<str>);

impl ObjectId {
    pub(crate) fn new(namespace: Option<&str>, name: &str) -> ObjectId {
        ObjectId(namespace.map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}").into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
