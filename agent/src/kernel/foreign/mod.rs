//! Reads other programs' packet filters. It never changes one, and causes none to be made.

mod expressions;
mod legacy;
mod nftables;
mod xt;

pub use legacy::legacy_tables;
pub use nftables::nftables_tables;

use crate::desired::HookPoint;

/// By netfilter's number.
fn hook_point(number: u32) -> Option<HookPoint> {
    use HookPoint::{Forward, Input, Output, Postrouting, Prerouting};
    [Prerouting, Input, Forward, Output, Postrouting].into_iter().find(|&point| point as u32 == number)
}

/// The text before the first NUL.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
