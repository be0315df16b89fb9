//! `-o openvpn`: the lines for the server's config, and a client-config-dir file for each client.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use ipnet::IpNet;
use nat_core::{SiteId, SiteName, SitePlan};

use super::client_config_dir;
use super::selection::{in_tunnel, other_sites};
use crate::cli::plan::openvpn::{DISABLE_DCO, iroute, max_routes};
use crate::input::BadInput;
use crate::text::needs_escape;

/// OpenVPN's default for `max-clients`.
const DEFAULT_MAX_CLIENTS: usize = 1024;
/// OpenVPN's client ignores further `client-nat` options.
const MAX_CLIENT_NAT: usize = 64;

/// With `dir`, writes the clients' files there. Without, they are part of the text that is returned.
pub fn run(plan: &SitePlan, server: SiteId, dir: Option<&Path>) -> anyhow::Result<String> {
    let name = &plan.site(server).name;
    if let Some(hub) = plan.hub().filter(|&hub| hub != server) {
        let hub = &plan.site(hub).name;
        return Err(
            BadInput::new(format!("--site {name}: the OpenVPN server runs at the hub; use --site {hub}")).into()
        );
    }
    let clients: Vec<_> = other_sites(plan, server).filter(|&id| plan.site(id).tunnel.is_none()).collect();
    check_client_nat(plan, &clients)?;
    let files: BTreeMap<&SiteName, String> =
        clients.iter().map(|&id| (&plan.site(id).name, client_file(plan, id))).collect();

    let mut text = format!("# In the config of the OpenVPN server at {name}:\ntopology subnet\n");
    let dir_parameter = dir.map(parameter).transpose()?;
    _ = writeln!(text, "client-config-dir {}\nccd-exclusive", dir_parameter.as_deref().unwrap_or("ccd"));
    let routes =
        clients.iter().map(|&id| in_tunnel(plan, [id])).map(|nets| max_routes(nets.iter().copied(), nets.len()));
    _ = writeln!(text, "max-routes-per-client {}", routes.max().unwrap_or(max_routes([], 0)));
    if clients.len() > DEFAULT_MAX_CLIENTS / 2 {
        // A client that reconnects has two sessions for a while.
        _ = writeln!(text, "max-clients {}", 2 * clients.len());
    }
    text += DISABLE_DCO;
    text += "# Each client's certificate must have its site's name as its common name.\n";
    match dir {
        Some(dir) => {
            client_config_dir::update(dir, &files)?;
            text += "# OpenVPN reads a client's file when that client connects.\n";
        }
        None => files.iter().for_each(|(name, file)| _ = write!(text, "\n# In the file ccd/{name}:\n{file}")),
    }
    Ok(text)
}

fn client_file(plan: &SitePlan, id: SiteId) -> String {
    let site = plan.site(id);
    let mut text: String = site.networks.iter().map(|network| iroute(network.in_tunnel())).collect();
    if site.has_agent {
        return text;
    }
    for network in &site.networks {
        if let Some(alias) = network.alias {
            _ = writeln!(text, "push \"client-nat snat {} {} {}\"", network.real.addr(), alias.netmask(), alias.addr());
        }
    }
    text.extend(IpNet::aggregate(&in_tunnel(plan, plan.partners(id))).iter().map(|net| match net {
        IpNet::V4(net) => format!("push \"route {} {}\"\n", net.network(), net.netmask()),
        IpNet::V6(net) => format!("push \"route-ipv6 {net}\"\n"),
    }));
    text
}

fn check_client_nat(plan: &SitePlan, clients: &[SiteId]) -> Result<(), BadInput> {
    let faults = clients.iter().map(|&id| plan.site(id)).filter(|site| !site.has_agent).filter_map(|site| {
        let aliases = site.networks.iter().filter(|network| network.alias.is_some()).count();
        (aliases > MAX_CLIENT_NAT).then(|| {
            let cause = format!("{aliases} have an alias, and OpenVPN translates at most {MAX_CLIENT_NAT}");
            format!("sites.{}.networks: {cause}; merge neighbouring networks, or run an agent there", site.name)
        })
    });
    let faults: Vec<_> = faults.collect();
    if faults.is_empty() { Ok(()) } else { Err(BadInput(faults)) }
}

/// The folder as one parameter in OpenVPN's config. It is absolute, since the server starts elsewhere.
fn parameter(dir: &Path) -> anyhow::Result<String> {
    let absolute = std::path::absolute(dir)?;
    let Some(path) = absolute.to_str().filter(|path| !path.contains(needs_escape)) else {
        return Err(
            BadInput::new(format!("--dir {dir:?}: OpenVPN's config cannot hold this name; choose another")).into()
        );
    };
    Ok(match path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c)) {
        true => path.into(),
        false => format!("\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\"")),
    })
}
