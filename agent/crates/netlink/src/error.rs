//! Why a request failed.

use std::io;

use nix::errno::Errno;

/// A step that the kernel did not carry out. A `step` is a phrase such as "list routes".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot {step}: this process lacks CAP_NET_ADMIN in its network namespace; run it as root, or add NET_ADMIN to \
         the container"
    )]
    NoCapability { step: String },
    /// Each feature is named with its build option and module.
    #[error("this kernel lacks {}; load the module, or use a kernel that has it", .0.join(", and "))]
    MissingFeatures(Vec<String>),
    /// The kernel answered as it does for a feature that it lacks, which it never names.
    /// [`Nftables::accepts`](crate::nft::Nftables::accepts) can find out which one it is.
    #[error("cannot {step}: {cause}")]
    Unsupported { step: String, cause: io::Error },
    #[error("the table {table} is locked by another process (netlink port {port})")]
    OwnedByOther { table: String, port: u32 },
    #[error(
        "the rules take {0} bytes, which is more than a socket here may send at once; raise net.core.wmem_max on the host"
    )]
    TooLarge(usize),
    #[error("the kernel took the rules, but then showed others: {0}")]
    ReadBack(String),
    #[error("cannot {step}: {cause}")]
    Failed { step: String, cause: io::Error },
}

impl Error {
    /// Names the step that failed, for use with `map_err`.
    pub fn at(step: impl ToString) -> impl FnOnce(io::Error) -> Error {
        move |cause| match is_errno(&cause, Errno::EPERM) {
            true => Error::NoCapability { step: step.to_string() },
            false => Error::Failed { step: step.to_string(), cause },
        }
    }

    /// Whether trying again is of no use until someone changes the host or the request.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::NoCapability { .. } | Self::MissingFeatures(_) | Self::TooLarge(_))
    }

    pub(crate) fn no_nftables() -> Error {
        Error::MissingFeatures(vec!["nftables (CONFIG_NF_TABLES, nf_tables)".into()])
    }
}

pub(crate) fn is_errno(error: &io::Error, errno: Errno) -> bool {
    error.raw_os_error() == Some(errno as i32)
}
