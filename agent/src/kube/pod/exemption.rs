//! The pods that never get rules, even if they are selected.

use super::names::{API_SERVER_CONTAINER, SIDECAR_CONTAINER, VPN_CLIENT_CONTAINER_PREFIX, VPN_SERVER_CONTAINER};
use super::object::Pod;
use crate::config::Value;

/// Why a pod is never programmed. It follows from the pod's spec, so it holds for the pod's whole life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exemption {
    HostNetwork,
    /// A namespace can have one agent. If the node agent came first, the sidecar, and so the pod, could not start.
    Sidecar,
    HaServer,
    NoVpnClient,
}

impl Exemption {
    pub fn of(pod: &Pod) -> Option<Self> {
        let is_injected = pod.injection_digest().is_some() && !pod.spec.host_network;
        if is_injected { Some(Self::Sidecar) } else { Self::before_injection(pod) }
    }

    /// As if twinat's own injection had not happened.
    pub fn before_injection(pod: &Pod) -> Option<Self> {
        let is_ha = || pod.variable_values("IS_HA").any(|(_, value)| bool::parse(value) == Ok(true));
        if pod.spec.host_network {
            Some(Self::HostNetwork)
        } else if pod.has_container(SIDECAR_CONTAINER) && pod.injection_digest().is_none() {
            Some(Self::Sidecar)
        } else if pod.has_container(VPN_SERVER_CONTAINER) && is_ha() {
            Some(Self::HaServer)
        } else if pod.has_container(API_SERVER_CONTAINER) && !pod.has_container_with_prefix(VPN_CLIENT_CONTAINER_PREFIX)
        {
            Some(Self::NoVpnClient)
        } else {
            None
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::HostNetwork => "it has hostNetwork, and the node's own network namespace is never programmed",
            Self::Sidecar => "it has a twinat container of its own",
            Self::HaServer => "an HA VPN server never translates",
            Self::NoVpnClient => "a kube-apiserver without VPN clients never translates",
        }
    }
}
