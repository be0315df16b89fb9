//! The lab for the sites profile: LANs that all use 192.168.1.0/24, and real OpenVPN or wireguard-go between them.
//!
//! ```no_run
//! use twinat_lab::Greeting;
//! use twinat_lab::sites::{Site, SitesLab, Vpn};
//!
//! let lab = SitesLab::builder(Vpn::WireGuard)
//!     .hub(Site::agent("noc", "10.200.1.0/24"))
//!     .site(Site::agent("acme", "10.201.1.0/24"))
//!     .allow("- {from: noc, to: acme}")
//!     .build();
//! let _agents = lab.start_agents();
//! let greeting = lab["noc"].host(50).client().ask("10.201.1.20").unwrap();
//! assert_eq!(greeting, Greeting::new("acme-20", "192.168.1.20", "10.200.1.50"));
//! ```

mod file;
mod gateway;
mod lab;
mod openvpn;
mod wireguard;

pub use file::{Kind, Site, SitesFile};
pub use gateway::Gateway;
pub use lab::{SiteAgents, SitesLab, SitesLabBuilder, Vpn};
