//! Looks addresses up in the plan of a sites file.

use std::io::Write;
use std::net::IpAddr;

use nat_core::{Site, SiteId, SiteName, SiteNetwork, SitePlan};
use serde::Serialize;

use super::query::{Query, cell};
use crate::cli::output::{self, Format};
use crate::input::BadInput;
use crate::text::few;

/// One meaning of an address. An address of no site has one row with only `input`.
#[derive(Serialize)]
struct Row<'a> {
    input: &'a str,
    site: Option<&'a SiteName>,
    real: Option<IpAddr>,
    /// `None` in a network that crosses untranslated.
    alias: Option<IpAddr>,
}

/// Prints every meaning of each address. Returns the addresses that have none.
pub(super) fn look_up<'a>(plan: &SitePlan, queries: &[Query<'a>], format: Format) -> anyhow::Result<Vec<Query<'a>>> {
    check_names(plan, queries)?;
    let (mut rows, mut unmapped) = (Vec::new(), Vec::new());
    for query in queries {
        let sites = match query.site.and_then(|name| plan.find(name)) {
            Some(SiteId(position)) => &plan.sites()[position..=position],
            None => plan.sites(),
        };
        let rows_before = rows.len();
        rows.extend(sites.iter().filter_map(|site| meaning(site, query)));
        if rows.len() == rows_before {
            rows.push(Row { input: query.input, site: None, real: None, alias: None });
            unmapped.push(*query);
        }
    }
    match format {
        Format::Json => output::print_json(&rows)?,
        Format::Table => {
            let rows = rows.iter().map(|row| {
                let alias =
                    if row.site.is_some() && row.alias.is_none() { "not translated".into() } else { cell(row.alias) };
                [row.input.into(), cell(row.site), cell(row.real), alias]
            });
            writeln!(output::stdout(), "{}", output::table(["INPUT", "SITE", "REAL", "ALIAS"], rows))?;
        }
    }
    Ok(unmapped)
}

fn check_names(plan: &SitePlan, queries: &[Query]) -> Result<(), BadInput> {
    let unknown = queries.iter().filter(|query| query.site.is_some_and(|name| plan.find(name).is_none()));
    let names = few(plan.sites().iter().map(|site| &site.name));
    let faults: Vec<_> =
        unknown.map(|query| format!("{}: there is no such site; name one of {names}", query.input)).collect();
    if faults.is_empty() { Ok(()) } else { Err(BadInput(faults)) }
}

/// No alias overlaps a real network, so an address has at most one meaning in a site.
fn meaning<'a>(site: &'a Site, query: &Query<'a>) -> Option<Row<'a>> {
    site.networks.iter().find_map(|network: &SiteNetwork| {
        let real = network.to_real(query.address).unwrap_or(query.address);
        let in_tunnel = network.to_tunnel(real)?;
        let alias = network.alias.is_some().then_some(in_tunnel);
        Some(Row { input: query.input, site: Some(&site.name), real: Some(real), alias })
    })
}
