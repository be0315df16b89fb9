//! `twinat check`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::cli::output::{self};
use crate::gardener::{self, Findings, Ignore, Landscape, Report, Rule, Severity, Subnet};
use crate::input::BadInput;
use crate::text::escape;

const EXAMPLES: &str = "\
Examples:
  Check a repository of manifests:
    twinat check landscape/
  Check a live landscape:
    kubectl get shoots,seeds -A -o yaml | twinat check -
  Annotate a pull request, and refuse changes to immutable fields:
    twinat check landscape/ --previous base/landscape/ -o github --strict
  Supply the range of a subnet that only the cloud knows:
    twinat check shoot.yaml --subnet my-workers=10.250.0.0/16
  Accept a known finding:
    twinat check landscape/ --ignore shared-services:garden-dev/legacy

Exit status: 0 without errors, 1 with errors, 2 for unreadable input or no Shoot or Seed at all.";

/// Find address conflicts in Gardener manifests, offline
///
/// Checks each Shoot and Seed by itself, each shoot against its seed, and the shoots that share a cloud network
/// against each other. It never calls a cloud or a cluster.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(value_name = "PATH", required_unless_present = "list_rules")]
    paths: Vec<PathBuf>,

    /// The manifests as they were before, to find changes to immutable fields (repeatable)
    #[arg(long, value_name = "PATH")]
    previous: Vec<PathBuf>,

    /// The range of a bring-your-own subnet, or of a GCP secondary range (repeatable)
    #[arg(long, value_name = "NAME_OR_ID=CIDR", value_delimiter = ',')]
    subnet: Vec<Subnet>,

    /// Silence a rule, everywhere or for one object (repeatable)
    #[arg(long, value_name = "RULE[:NAMESPACE/NAME]", value_delimiter = ',')]
    ignore: Vec<Ignore>,

    /// Exit with 1 for warnings too
    #[arg(long)]
    strict: bool,

    /// How to print the findings
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// List the rules and exit
    #[arg(long, conflicts_with = "paths")]
    list_rules: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Diagnostics that quote the manifests
    #[value(alias = "table")]
    Text,
    /// One object with all findings and a summary
    Json,
    /// Annotations for a GitHub Actions workflow
    Github,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.list_rules {
        list_rules(args.output)?;
        return Ok(ExitCode::SUCCESS);
    }
    args.validate()?;
    let (mut landscape, previous) = (Landscape::load(&args.paths), Landscape::load(&args.previous));
    landscape.inherit_from(&previous);
    let mut findings = Findings::new(args.ignore.iter().cloned());
    gardener::check(&landscape, &previous, &args.subnet, &mut findings);

    if !landscape.is_empty() || args.output != Format::Text {
        // A reader that leaves early, such as `head`, must not turn errors into success.
        match print(&Report { landscape: &landscape, previous: &previous, findings: &findings }, args.output) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
            _ => {}
        }
    }
    let unreadable = [landscape.unreadable(), previous.unreadable()].concat();
    if !unreadable.is_empty() {
        return Err(BadInput(unreadable).into());
    }
    if landscape.is_empty() {
        return Err(BadInput::new(landscape.nothing_found()).into());
    }

    let warn = |text: String| _ = writeln!(io::stderr(), "warning: {}", escape(&text));
    findings.unused_ignores().for_each(|ignore| warn(format!("--ignore {ignore} matches no finding")));
    for subnet in args.subnet.iter().filter(|subnet| !subnet.is_used(&landscape)) {
        warn(format!("--subnet {subnet} is named by no shoot"));
    }
    if !args.previous.is_empty() && previous.is_empty() {
        warn(format!("--previous: {}", previous.nothing_found()));
    }
    let failed = findings.count(Severity::Error) > 0 || (args.strict && findings.count(Severity::Warning) > 0);
    Ok(ExitCode::from(u8::from(failed)))
}

impl Args {
    fn validate(&self) -> Result<(), BadInput> {
        if [&self.paths, &self.previous].iter().all(|paths| paths.iter().any(|path| path == Path::new("-"))) {
            return Err(BadInput::new("standard input can hold the manifests or --previous, but not both"));
        }
        for subnet in &self.subnet {
            if let Some(other) = self.subnet.iter().find(|other| subnet.contradicts(other)) {
                return Err(BadInput::new(format!("--subnet {subnet} contradicts --subnet {other}")));
            }
        }
        Ok(())
    }
}

fn print(report: &Report, format: Format) -> io::Result<()> {
    // Only text has colours, and the stream that strips them would also drop a DEL from JSON.
    let stream: Box<dyn Write> =
        if format == Format::Text { Box::new(output::stdout()) } else { Box::new(io::stdout().lock()) };
    let mut out = BufWriter::new(stream);
    match format {
        Format::Text => report.write_text(&mut out)?,
        Format::Json => report.write_json(&mut out)?,
        Format::Github => report.write_github(&mut out)?,
    }
    out.flush()
}

fn list_rules(format: Format) -> io::Result<()> {
    let rows = Rule::ALL.iter().map(|rule| [rule.name(), rule.severity().name(), rule.summary()]);
    if format == Format::Json {
        let rules = rows.map(
            |[rule, severity, summary]| serde_json::json!({"rule": rule, "severity": severity, "summary": summary}),
        );
        return output::print_json(&serde_json::json!({"rules": rules.collect::<Vec<_>>()}));
    }
    let table = output::table(["RULE", "SEVERITY", "FINDS"], rows.map(|row| row.map(String::from)));
    writeln!(output::stdout(), "{table}")
}
