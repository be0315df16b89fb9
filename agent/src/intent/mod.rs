//! The [`Intent`] says what this network namespace should do, in terms of sites, addresses and devices.
//!
//! A profile builds it from the settings. The rules, the routes, the sweep, the peer sessions, `flows` and `doctor`
//! all read it, and none of them knows which profile it came from. Nothing here touches the kernel.

mod address_set;
mod canary;
mod changes;
mod classifier;
mod gateway;
mod host;
mod marks;
mod model;
mod mutual;
mod peer;
mod site;

pub use address_set::AddressSet;
pub use canary::{CanaryTarget, MAX_CANARY_HOPS};
pub use changes::{AliasChanges, AliasPair};
pub use classifier::{Classifier, Crossing, FlowAction};
pub use gateway::{address_at, is_host_of};
pub use host::{EssentialAddress, Host, Withheld};
pub use marks::{AGENT_MARK, CUT_MARK, DOCTOR_MARK, OWN_MARKS, PROXY_MARK, STALE_MARK, TUNNEL_MARK};
pub use model::{Access, Description, Encapsulation, Intent, Proxy, RouteOwner, Warning};
pub use mutual::{Mutual, Others};
pub use nat_core::SiteName;
pub use peer::{
    EchoTiming, MAX_PATHS, OnMismatch, Path, Peer, PeerAddresses, Probing, Reach, RouteChoice, RouteChoices,
};
pub use site::{AddressClass, Site};
