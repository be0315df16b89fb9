//! Reads and checks Gardener manifests.
