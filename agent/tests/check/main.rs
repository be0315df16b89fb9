//! `twinat check`, and plans from manifests, through the real binary.

mod input;
mod kustomize;
mod networks;
mod output;
mod plan;
mod providers;
mod rules;
mod shared;
mod support;
mod verdicts;
