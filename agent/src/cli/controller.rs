//! `twinat controller`: injection at admission, and the Gardener extension.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use super::arguments::{ServerArgs, image, object_name, period};
use crate::config::Value;
use crate::kube::controller::{self, Settings};

const EXAMPLES: &str = "\
Examples:
  twinat controller --namespace twinat --image REGISTRY/twinat:0.1.0

The chart runs it with controller.enabled=true. It injects the pods with the label twinat/inject=true. Where Gardener's \
CRDs exist, it also serves the Extensions of the type twinat.";

/// Inject twinat into VPN pods as they are created, and act as a Gardener extension
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The image to inject
    #[arg(long, value_name = "REF", value_parser = image)]
    image: String,
    /// A Secret in this namespace with which to pull it. It is copied to each shoot's control plane
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    image_pull_secret: Option<String>,
    /// The image for shoots [default: --image]
    #[arg(long, value_name = "REF", value_parser = image)]
    shoot_image: Option<String>,
    /// A Secret in this namespace with which to pull that. It is copied into each shoot, whose owner can read it
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    shoot_image_pull_secret: Option<String>,
    /// The namespace that this runs in
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAME", value_parser = object_name)]
    namespace: String,
    /// The name of its Service, Secret, Lease, ClusterRole and webhook configuration
    #[arg(long, value_name = "NAME", default_value = "twinat-controller", value_parser = object_name)]
    name: String,
    /// Where the webhooks are served, over TLS
    #[arg(long, value_name = "ADDR", default_value = ":9443", value_parser = <SocketAddr as Value>::parse)]
    webhook_listen: SocketAddr,
    /// How long the webhooks use one certificate
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = period)]
    certificate_rotation: Duration,
    /// How often each shoot's VPN is looked at
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = period)]
    health_interval: Duration,
    /// How long twinat may keep a VPN pod from starting, before that end goes on without it
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = period)]
    fallback_after: Duration,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.server.start_logging();
    let settings = Settings {
        shoot_image: args.shoot_image.unwrap_or_else(|| args.image.clone()),
        image: args.image,
        pull_secret: args.image_pull_secret,
        shoot_pull_secret: args.shoot_image_pull_secret,
        namespace: args.namespace,
        name: args.name,
        certificate_rotation: args.certificate_rotation,
        health_interval: args.health_interval,
        fallback_after: args.fallback_after,
        no_fast_path: args.server.no_fast_path,
    };
    let server = controller::run(settings, args.webhook_listen, args.server.listen);
    args.server.run_until_signal(server, "stopping; the injected pods go on")
}
