//! Rewrites aliases in text and in packet captures.
