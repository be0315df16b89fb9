//! `twinat plan` for a file with sites.

mod client_config_dir;
mod openvpn;
mod report;
mod routes;
mod selection;
mod wireguard;

use std::io::Write;

use nat_core::{SiteId, SitePlan};

use super::args::{Args, Format};
use super::warnings::warn;
use crate::cli::output::{print_json, stdout};
use crate::config::{Key, PlannedSites, RawSettings};
use crate::dataplane::rules;
use crate::input::BadInput;
use crate::intent::Others;
use crate::profile::Config;

pub(super) fn run(args: &Args, format: Format, raw: RawSettings) -> anyhow::Result<()> {
    let raw = if args.pin { raw.with_pinned_sites()? } else { raw };
    let planned = raw.site_plan()?;
    let plan = &*planned.plan;
    if format != Format::Table && (format != Format::Json || args.pin) {
        warn(plan.warnings());
    }
    if args.pin && args.output == Some(Format::Config) && planned.site.is_some() {
        warn([
            "--pin prints every site, since all need the pins; for one site's share, run -o config on the pinned file",
        ]);
    }
    let site = || {
        let fault = "--site: it is not given, and this format is for one site; say which";
        planned.site.ok_or_else(|| BadInput::new(fault))
    };
    let text = match format {
        Format::Json if args.pin => return Ok(print_json(&raw.to_json())?),
        Format::Json => return Ok(print_json(&report::Report::new(plan, planned.site))?),
        Format::Table => report::Report::new(plan, planned.site).to_string(),
        // Pins must reach every site, so they are never printed into one site's share of the file.
        Format::Config if args.pin || planned.site.is_none() => raw.to_config(),
        Format::Config => config_for(&planned, site()?, raw)?,
        Format::Nft => nft(plan, site()?, raw)?,
        Format::Openvpn => openvpn::run(plan, site().or_else(|fault| plan.hub().ok_or(fault))?, args.dir.as_deref())?,
        Format::Wireguard => wireguard::allowed_ips(plan, site()?)?,
        Format::Routes => routes::for_lan(plan, site()?),
    };
    Ok(stdout().write_all(text.as_bytes())?)
}

/// A file that names only `site`, its partners and the hub.
fn config_for(planned: &PlannedSites, site: SiteId, raw: RawSettings) -> Result<String, BadInput> {
    let (request, name) = (planned.plan.request_for(site), &planned.plan.site(site).name);
    if request.sites.len() < 2 {
        return Err(BadInput::new(format!("--site {name}: no rule joins it to another site; add one to `allow`")));
    }
    if planned.others == Others::Leave && request.sites.len() < planned.plan.sites().len() {
        warn([format!(
            "with `others: leave`, the agent of {name} does not guard against the sites that this file leaves out; \
             add --others drop, or keep OpenVPN's client-to-client off"
        )]);
    }
    Ok(raw.with_sites(request).without(Key::Pool).to_config())
}

fn nft(plan: &SitePlan, site: SiteId, raw: RawSettings) -> Result<String, BadInput> {
    let site = plan.site(site);
    if !site.has_agent {
        let fault = format!("--site {}: it has no agent, and so no rules; name the hub, which acts for it", site.name);
        return Err(BadInput::new(fault));
    }
    Ok(rules::desired(&Config::new(raw)?.intent, &rules::RuleInputs::default()).to_string())
}
