//! The lab: sealed network namespaces with real OpenVPN, real agents, and hosts that say who they are.
//!
//! ```no_run
//! use twinat_lab::Lab;
//!
//! let lab = Lab::builder().build();
//! let _agents = lab.start_agents();
//! assert_eq!(lab.seed().proxy().who("10.100.23.42"), "shoot");
//! assert_eq!(lab.seed().client().who("10.100.23.42"), "seed-end");
//! ```
//!
//! | To get | Use |
//! |---|---|
//! | both ends, joined by OpenVPN, with or without HA | [`Lab`] |
//! | offices or a hub with customers, over OpenVPN or WireGuard | [`sites::SitesLab`] |
//! | one end and no OpenVPN, the test playing the far end | [`Bare`], [`Tun`] |
//! | an empty namespace, commands, sysctls, links | [`Netns`] |
//! | the binary under test | [`End::agent`], [`Netns::twinat`], [`twinat_binary`] |
//! | connections, datagrams and pings under a gid | [`Dialer`], [`Load`], [`Pulse`] |
//! | packets seen or made | [`Netns::capture`], [`Netns::inject`], [`packet`] |
//! | the iptables rules that gardener/vpn2 installs | [`Vpn2`] |
//! | a comparison with the released binary | [`recording`] |
//!
//! The namespaces have no name and no link to the machine's network: only this process's descriptors and children
//! hold them. The children die with the process, so nothing outlives it, however it ends, and any number of labs can
//! run at once. The lab needs root. When it cannot be built it panics, with the remedy.

mod agent;
mod capture;
pub mod chaos;
mod damage;
mod diagnosis;
mod dial;
mod end;
mod host;
mod http;
pub mod kube;
mod lab;
mod load;
mod netns;
mod networks;
mod nftables;
mod openvpn;
pub mod packet;
mod process;
mod random_plan;
pub mod recording;
mod scratch;
mod settings;
pub mod sites;
mod tun;
mod vpn2;
mod wait;

pub use agent::{Agent, AgentBuilder, twinat_binary};
pub use capture::{Capture, Captured};
pub use damage::Damage;
pub use diagnosis::Diagnosis;
pub use dial::{Connection, Dialer, PROXY_GID};
pub use end::{Bare, End, Side};
pub use host::{DOWNLOAD_PORT, ECHO_PORT, Greeting, Host};
pub use http::{Metrics, Response};
pub use lab::{Agents, Family, Lab, LabBuilder};
pub use load::{Load, Pulse, PulseReport, Tally};
pub use netns::Netns;
pub use networks::{Mapping, Networks, in_pool, ip, net, socket_address};
pub use nftables::kernel_can_lock_tables;
pub use nix::sys::signal::Signal;
pub use openvpn::OpenVpn;
pub use process::{Outcome, Process};
pub use random_plan::RandomPlan;
pub use scratch::Scratch;
pub use settings::Settings;
pub use tun::Tun;
pub use vpn2::{Iptables, Vpn2};
pub use wait::{brief, holds_for, patience, scaled, wait_for, wait_for_cluster, wait_until};
