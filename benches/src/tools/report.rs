//! `report [--docs DIR] GROUP...` prints the groups' results as one table.
//!
//! With `--docs` it also renews the table in DIR/performance.md and draws DIR/performance.svg.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use twinat_bench::{Group, Row, chart};

const BEGIN: &str = "<!-- results: written by `make bench` -->\n";
const END: &str = "<!-- end of results -->";

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let (docs, groups) = match &args[..] {
        [flag, docs, groups @ ..] if flag == "--docs" => (Some(Path::new(docs)), groups),
        groups => (None, groups),
    };
    let rows = groups.iter().map(|group| Group::load(group)).collect::<Result<Vec<_>>>()?.concat();
    let results = format!("{}\n\n{}\n{}\n", machine()?, table(&rows), summary(&rows));
    print!("\n{results}");

    if let Some(docs) = docs {
        let path = docs.join("performance.md");
        let page = fs::read_to_string(&path).with_context(|| format!("read {}", path.display()))?;
        let no_marks = || format!("{} has no marks around its results", path.display());
        let (before, rest) = page.split_once(BEGIN).with_context(no_marks)?;
        let (_old_results, after) = rest.split_once(END).with_context(no_marks)?;
        fs::write(&path, format!("{before}{BEGIN}{results}{END}{after}"))?;
        fs::write(docs.join("performance.svg"), chart::svg(&rows))?;
    }
    Ok(())
}

fn table(rows: &[Row]) -> String {
    let line = |cells: String| format!("| {cells} |\n");
    let head = [Row::HEADER, ["---"; 6]].map(|cells| cells.join(" | "));
    head.into_iter().chain(rows.iter().map(|row| row.cells().join(" | "))).map(line).collect()
}

fn summary(rows: &[Row]) -> String {
    let missed: Vec<_> = rows.iter().filter(|row| row.met() == Some(false)).map(|row| row.work.as_str()).collect();
    let targets = rows.iter().filter_map(Row::met).count();
    let met = format!("{} of {targets} targets are met.", targets - missed.len());
    if missed.is_empty() { met } else { format!("{met} Missed: {}.", missed.join("; ")) }
}

fn machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let field = |name| cpus.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix(": "));
    let model = field("model name").unwrap_or(std::env::consts::ARCH);
    let has = |flag| field("flags").is_some_and(|flags| flags.split(' ').any(|other| other == flag));
    let features = [("hypervisor", ", virtual"), ("avx2", ", AVX2"), ("avx512f", ", AVX-512")];
    let features: String = features.into_iter().filter(|(flag, _)| has(*flag)).map(|(_, words)| words).collect();
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let version = release.trim().split('-').next().unwrap_or_default();
    Ok(format!("Measured on {model} ({} cores{features}) with Linux {version}.", std::thread::available_parallelism()?))
}
