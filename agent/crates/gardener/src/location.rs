//! Where in the manifests a value was written.

/// A stretch of a file. `start` and `end` are byte offsets. Lines and columns count from 1; line 0 means the whole
/// file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
    pub line: u32,
    pub column: u32,
}

/// Where a field is written. A missing field has the span of its nearest parent that exists.
#[derive(Clone, Debug, Default)]
pub struct Location {
    /// An index into the landscape's files.
    pub(crate) file: usize,
    pub span: Span,
    /// The field's path, such as `spec.networking.pods`.
    pub field: String,
}

/// A value, and where it was written.
#[derive(Clone, Debug)]
pub(crate) struct Located<T> {
    pub value: T,
    pub location: Location,
}
