//! `twinat check`: finds address conflicts in Gardener manifests. The rules are in the crate `twinat-gardener`.

mod report;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use twinat_gardener::wording::count;
use twinat_gardener::{Ignore, Landscape, Rule, Severity, Subnet};

use self::report::CheckReport;
use crate::cli::{manifests, output};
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
    output: CheckFormat,

    /// List the rules and exit
    #[arg(long, conflicts_with = "paths")]
    list_rules: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum CheckFormat {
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
    let mut landscape = manifests::load(&args.paths);
    let previous = manifests::load(&args.previous);
    landscape.inherit_from(&previous);
    let findings = twinat_gardener::check(&landscape, &previous, &args.subnet, &args.ignore);

    if !landscape.is_empty() || args.output != CheckFormat::Text {
        let report = CheckReport { landscape: &landscape, previous: &previous, findings: &findings };
        // A reader that leaves early, such as `head`, must not turn errors into success.
        output::unless_closed(print(&report, args.output))?;
    }
    let unreadable: Vec<_> = unreadable_lines(&landscape).chain(unreadable_lines(&previous)).collect();
    if !unreadable.is_empty() {
        return Err(BadInput(unreadable).into());
    }
    if landscape.is_empty() {
        return Err(BadInput::new(nothing_found(&landscape)).into());
    }

    for ignore in findings.unused_ignores() {
        warn(&format!("--ignore {ignore} matches no finding"));
    }
    for subnet in args.subnet.iter().filter(|subnet| !subnet.is_used(&landscape)) {
        warn(&format!("--subnet {subnet} is named by no shoot"));
    }
    if !args.previous.is_empty() && previous.is_empty() {
        warn(&format!("--previous: {}", nothing_found(&previous)));
    }
    let failed = findings.count(Severity::Error) > 0 || (args.strict && findings.count(Severity::Warning) > 0);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn unreadable_lines(landscape: &Landscape) -> impl Iterator<Item = String> {
    landscape.unreadable().map(|finding| landscape.describe(finding))
}

fn nothing_found(landscape: &Landscape) -> String {
    let files = count(landscape.counts().files, "file");
    let others = count(landscape.counts().other_objects, "other object");
    format!("no Shoot or Seed found in {files} ({others}); folders are searched for .yaml, .yml and .json")
}

fn warn(message: &str) {
    _ = writeln!(io::stderr(), "warning: {}", escape(message));
}

impl Args {
    fn validate(&self) -> Result<(), BadInput> {
        let has_stdin = |paths: &[PathBuf]| paths.iter().any(|path| manifests::is_stdin(path));
        if has_stdin(&self.paths) && has_stdin(&self.previous) {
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

fn print(report: &CheckReport, format: CheckFormat) -> io::Result<()> {
    // Only text has colours. The other formats bypass the stream that strips colours, since it also drops DEL
    // characters.
    let stream: Box<dyn Write> =
        if format == CheckFormat::Text { Box::new(output::stdout()) } else { Box::new(io::stdout().lock()) };
    let mut out = BufWriter::new(stream);
    match format {
        CheckFormat::Text => report.write_text(&mut out)?,
        CheckFormat::Json => report.write_json(&mut out)?,
        CheckFormat::Github => report.write_github(&mut out)?,
    }
    out.flush()
}

fn list_rules(format: CheckFormat) -> io::Result<()> {
    let rows = Rule::ALL.iter().map(|rule| [rule.name(), rule.severity().name(), rule.summary()]);
    if format == CheckFormat::Json {
        let rules = rows.map(
            |[rule, severity, summary]| serde_json::json!({"rule": rule, "severity": severity, "summary": summary}),
        );
        return output::print_json(&serde_json::json!({"rules": rules.collect::<Vec<_>>()}));
    }
    let table = output::table(["RULE", "SEVERITY", "FINDS"], rows.map(|row| row.map(String::from)));
    writeln!(output::stdout(), "{table}")
}
