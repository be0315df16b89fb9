//! The names by which twinat recognises pods, and those that it puts on them.

/// The label that selects a pod by default. With the value `false`, the pod loses its rules at once.
pub const ENABLED_LABEL: &str = "twinat/enabled";
/// The annotation that holds a pod's settings, in the config file's format.
pub const CONFIG_ANNOTATION: &str = "twinat/config";
/// The type of the pod condition that says whether its rules are in force.
pub const CONDITION: &str = "twinat/Programmed";

/// The type of the pod condition whose message names the installation of node agents that keeps the pod.
pub const OWNER_CONDITION: &str = "twinat/Owner";
/// The label with which a pod asks for injection, with the value `true`.
pub const INJECT_LABEL: &str = "twinat/inject";
/// On an injected pod: a label with the value `true`, and an annotation with a digest of what was injected.
pub const INJECTED: &str = "twinat/injected";
/// The port of an injected agent's HTTP listener.
pub const SIDECAR_PORT: u16 = 9470;

/// The init container that applies the rules before any other container starts.
pub const INIT_CONTAINER: &str = "twinat-init";
/// The container that runs twinat as a sidecar.
pub const SIDECAR_CONTAINER: &str = "twinat";
pub const VPN_SERVER_CONTAINER: &str = "vpn-seed-server";
pub const API_SERVER_CONTAINER: &str = "kube-apiserver";
/// In HA, kube-apiserver's pod has one such container for each VPN server: `vpn-client-0` and so on.
pub const VPN_CLIENT_CONTAINER_PREFIX: &str = "vpn-client";
/// The container is `vpn-shoot`, or in HA `vpn-shoot-s0` and so on.
pub const VPN_SHOOT_CONTAINER_PREFIX: &str = "vpn-shoot";
