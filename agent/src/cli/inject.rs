//! `twinat inject`: adds twinat to the VPN pods in manifests.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::arguments::{image, object_name};
use super::manifests;
use super::output::print_json;
use crate::input::BadInput;
use crate::kube::inject::{Options, inject_all};

const EXAMPLES: &str = "\
Examples:
  twinat inject vpn.yaml --image REGISTRY/twinat:0.1.0 | kubectl apply -f -
  helm template my-vpn | twinat inject - --image REGISTRY/twinat:0.1.0 -o json

A VPN pod has the annotation twinat/config, the label twinat/inject=true, or vpn2's variables. All other objects and \
fields pass through, without comments. If any pod's settings would not run, nothing is printed and the exit status is 2.";

/// Add twinat to the VPN pods in Kubernetes manifests, and print them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The manifests, in YAML or JSON. - is standard input
    file: PathBuf,
    /// twinat's image
    #[arg(long, value_name = "REF", value_parser = image)]
    image: String,
    /// A Secret in the pods' namespace with which to pull it
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    image_pull_secret: Option<String>,
    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    /// Several objects make a List
    Json,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let unreadable = |cause: String| BadInput::new(format!("cannot read {}: {cause}", args.file.display()));
    let text = manifests::read(&args.file).map_err(|cause| unreadable(cause.to_string()))?;
    // Kubernetes reads 0400 as an octal number.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple_with_options(&text, options).map_err(|cause| unreadable(cause.to_string()))?;
    objects.retain(|object| !object.is_null());
    if let Some(position) = objects.iter().position(|object| !object["kind"].is_string()) {
        return Err(
            unreadable(format!("document {} is no Kubernetes object, since it has no kind", position + 1)).into()
        );
    }

    let options = Options { image: args.image, pull_secret: args.image_pull_secret, ..Options::default() };
    if inject_all(&mut objects, &options)? == 0 {
        _ = writeln!(io::stderr(), "warning: no pod needs twinat; give a VPN pod the annotation twinat/config");
    }
    match (args.output, &objects[..]) {
        (Format::Yaml, _) => io::stdout().write_all(serde_saphyr::to_string_multiple(&objects)?.as_bytes())?,
        (Format::Json, [object]) => print_json(object)?,
        (Format::Json, _) => print_json(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?,
    }
    Ok(ExitCode::SUCCESS)
}
