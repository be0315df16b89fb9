//! Looks addresses up in the plan of a seed and a shoot.

use std::io::Write;
use std::net::IpAddr;

use nat_core::{Alias, Class, Real, Side, Translator};
use serde::Serialize;

use super::query::{Query, cell};
use crate::cli::output::{self, Format};

/// One meaning of an address. An address with no mapping has one row with only `input`.
#[derive(Serialize)]
struct AddressRow<'a> {
    input: &'a str,
    class: Option<Class>,
    real: Option<Real>,
    alias: Option<Alias>,
}

/// Prints every meaning of each address. Returns the addresses that have none.
pub(super) fn look_up<'a>(
    translator: &Translator,
    queries: &[Query<'a>],
    format: Format,
) -> anyhow::Result<Vec<Query<'a>>> {
    let mut rows = Vec::new();
    let mut unmapped = Vec::new();
    for query in queries {
        let found = meanings(translator, query.input, query.address);
        if found.is_empty() {
            rows.push(AddressRow { input: query.input, class: None, real: None, alias: None });
            unmapped.push(*query);
        }
        rows.extend(found);
    }
    match format {
        Format::Json => output::print_json(&rows)?,
        Format::Table => {
            let rows = rows.iter().map(|row| [row.input.into(), cell(row.class), cell(row.real), cell(row.alias)]);
            writeln!(output::stdout(), "{}", output::table(["INPUT", "CLASS", "REAL", "ALIAS"], rows))?;
        }
    }
    Ok(unmapped)
}

/// An address can be a real one of the seed, a real one of the shoot, or an alias. There is a row for each that
/// applies.
fn meanings<'a>(translator: &Translator, input: &'a str, address: IpAddr) -> Vec<AddressRow<'a>> {
    let IpAddr::V4(address) = address else { return Vec::new() };
    let aliases = [
        translator.to_alias(Side::Seed, Real(address)),
        translator.to_alias(Side::Shoot, Real(address)),
        Some(Alias(address)),
    ];
    let rows = aliases.into_iter().flatten().filter_map(|alias| {
        let class = translator.mapping_of_alias(alias)?.class;
        Some(AddressRow { input, class: Some(class), real: translator.to_real(alias), alias: Some(alias) })
    });
    rows.collect()
}
