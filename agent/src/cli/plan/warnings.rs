//! Prints a plan's warnings beside its output.

use std::fmt::Display;
use std::io::Write;

/// For the formats that have no place for warnings.
pub fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| _ = writeln!(std::io::stderr(), "warning: {warning}"));
}
