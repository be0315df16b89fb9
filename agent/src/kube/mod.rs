//! Kubernetes: what a VPN pod is and needs, and the agent that serves all such pods of a node.

pub mod node;
mod pod;
