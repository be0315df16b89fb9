//! Reads Gardener manifests, and finds address conflicts in them. The crate takes text: it opens no file and prints
//! nothing.
//!
//! A [`LandscapeBuilder`] parses manifests into a [`Landscape`]: shoots and seeds whose values remember where they were
//! written. [`check`] applies the rules to a landscape, and [`plan_request`] turns one shoot and its seed into the
//! input of an address plan.
//!
//! ```
//! use twinat_gardener::{LandscapeBuilder, Rule, check};
//!
//! let mut builder = LandscapeBuilder::default();
//! builder.add_file("seed.yaml", "kind: Seed\nspec: {networks: {pods: 10.0.0.0/16, services: 10.0.1.0/24}}".into());
//! let findings = check(&builder.build(), &Default::default(), &[], &[]);
//! assert_eq!(findings.iter().map(|finding| finding.rule).collect::<Vec<_>>(), [Rule::RangeOverlap]);
//! ```

mod cidr;
mod defaults;
mod finding;
mod findings;
mod landscape;
mod location;
mod manifest;
mod object_id;
mod request;
mod rule;
mod rules;
pub mod wording;

pub use finding::Finding;
pub use findings::{Findings, Ignore};
pub use landscape::{Counts, Landscape, LandscapeBuilder, SourceFile};
pub use location::{Location, Span};
pub use manifest::kustomize::{FILE_NAMES as KUSTOMIZATION_NAMES, Files};
pub use object_id::ObjectId;
pub use request::{PlanRequest, plan_request};
pub use rule::{Rule, Severity};
pub use rules::{Subnet, check};
