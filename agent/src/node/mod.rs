//! Node mode: one process programs the network namespaces of the selected pods on its node.

pub mod api;
