//! Findings as compiler-style text, as JSON, and as GitHub workflow annotations.

use std::borrow::Cow;
use std::io::{self, Write};

use annotate_snippets::{Annotation, AnnotationKind, Level, Origin, Renderer, Snippet};
use anstream::adapter::strip_str;
use serde::Serialize;
use twinat_gardener::wording::{count, some_of};
use twinat_gardener::{Counts, Finding, Findings, Landscape, Location, ObjectId, Rule, Severity};

use crate::text::escape;

/// The longest line that is quoted whole, in bytes. Minified JSON is one long line, which may also hold Secrets.
const MAX_LINE: usize = 160;

/// The findings about a landscape, ready to print.
pub struct CheckReport<'a> {
    pub landscape: &'a Landscape,
    /// The manifests of `--previous`. Only the parts that could not be read are reported.
    pub previous: &'a Landscape,
    pub findings: &'a Findings,
}

#[derive(Serialize)]
struct FindingRow<'a> {
    #[serde(serialize_with = "severity_name")]
    severity: Severity,
    rule: &'static str,
    objects: Vec<&'a str>,
    file: &'a str,
    line: u32,
    column: u32,
    field: &'a str,
    message: &'a str,
}

#[derive(Serialize)]
struct CheckSummary {
    shoots: usize,
    seeds: usize,
    other_objects: usize,
    files: usize,
    errors: usize,
    warnings: usize,
    notes: usize,
    ignored: usize,
}

impl CheckReport<'_> {
    /// Leaves out unreadable input, which the command reports on standard error.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let renderer = Renderer::styled().term_width(MAX_LINE + 20);
        for finding in self.findings.iter().filter(|finding| finding.rule != Rule::Unreadable) {
            writeln!(out, "{}\n", self.render(finding, &renderer))?;
        }
        writeln!(out, "{}", self.summary_line())
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Document<'a> {
            findings: Vec<FindingRow<'a>>,
            summary: CheckSummary,
        }
        serde_json::to_writer_pretty(
            &mut *out,
            &Document { findings: self.entries().collect(), summary: self.summary() },
        )?;
        writeln!(out)
    }

    pub fn write_github(&self, out: &mut impl Write) -> io::Result<()> {
        let data = |text: &str| escape(text).replace('%', "%25");
        let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
        for FindingRow { severity, rule, objects, file, line, column, message, .. } in self.entries() {
            let command = match severity {
                Severity::Note => "notice",
                Severity::Warning => "warning",
                Severity::Error => "error",
            };
            let file = property(file.strip_prefix("./").unwrap_or(file));
            // A finding about one object, or about a shoot and its seed, starts with the first one's name.
            let about = if let [object] | [object, _] = objects[..] { data(object) + ": " } else { String::new() };
            writeln!(out, "::{command} file={file},line={line},col={column},title={rule}::{about}{}", data(message))?;
        }
        writeln!(out, "{}", self.summary_line())
    }

    fn entries(&self) -> impl Iterator<Item = FindingRow<'_>> {
        let current = self.findings.iter().map(|finding| (self.landscape, finding));
        current.chain(self.previous.unreadable().map(|fault| (self.previous, fault))).map(|(landscape, finding)| {
            FindingRow {
                severity: finding.severity,
                rule: finding.rule.name(),
                objects: finding.objects.iter().map(ObjectId::as_str).collect(),
                file: &landscape.file(&finding.location).name,
                line: finding.location.span.line.max(1),
                column: finding.location.span.column.max(1),
                field: &finding.location.field,
                message: &finding.message,
            }
        })
    }

    fn summary(&self) -> CheckSummary {
        let Counts { files, shoots, seeds, other_objects } = self.landscape.counts();
        CheckSummary {
            shoots,
            seeds,
            other_objects,
            files,
            errors: self.findings.count(Severity::Error) + self.previous.unreadable().count(),
            warnings: self.findings.count(Severity::Warning),
            notes: self.findings.count(Severity::Note),
            ignored: self.findings.ignored(),
        }
    }

    fn summary_line(&self) -> String {
        let CheckSummary { shoots, seeds, other_objects, files, errors, warnings, notes, ignored } = self.summary();
        let mut line =
            format!("Checked {} and {} in {}", count(shoots, "shoot"), count(seeds, "seed"), count(files, "file"));
        if other_objects > 0 {
            line += &format!(" ({} passed over)", count(other_objects, "other object"));
        }
        line += &format!(": {}, {}, {}", count(errors, "error"), count(warnings, "warning"), count(notes, "note"));
        if ignored > 0 {
            line += &format!(", {ignored} ignored");
        }
        line
    }

    fn render(&self, finding: &Finding, renderer: &Renderer) -> String {
        let level = match finding.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Note => Level::NOTE,
        };
        let title = level.primary_title(escape(&finding.message)).id(finding.rule.name());
        let mut group = annotate_snippets::Group::with_title(title);
        let primary = (&finding.location, &finding.location.field, AnnotationKind::Primary);
        let related = finding.related.iter().map(|(location, label)| (location, label, AnnotationKind::Context));
        for (location, label, kind) in [primary].into_iter().chain(related) {
            let name = escape(&self.landscape.file(location).name);
            let span = location.span;
            let (snippet, whole_line) = self.quote(location, escape(label), kind);
            group = if whole_line {
                group.element(snippet.path(name))
            } else {
                group
                    .element(Origin::path(name).line(span.line as usize).char_column(span.column as usize))
                    .element(snippet)
            };
        }
        if !finding.objects.is_empty() {
            let objects = some_of(finding.objects.iter().map(|id| escape(id.as_str())));
            group = group.element(Level::NOTE.with_name("in").message(objects));
        }
        let text = renderer.render(&[group]);
        // A shortened quote has its position on a line of its own, and no path. The renderer still gives it a heading,
        // which is empty.
        let empty_heading = |line: &str| line.contains(":::") && strip_str(line).to_string().trim() == ":::";
        text.lines().filter(|line| !empty_heading(line)).collect::<Vec<_>>().join("\n")
    }

    /// The line of a location with its value underlined, or the value alone if the line is long. The flag says whether
    /// it is the whole line.
    fn quote<'s>(
        &self,
        location: &Location,
        label: Cow<'s, str>,
        kind: AnnotationKind,
    ) -> (Snippet<'s, Annotation<'s>>, bool) {
        let text = &self.landscape.file(location).text;
        let start = text.floor_char_boundary(location.span.start);
        let before = &text[text.floor_char_boundary(start.saturating_sub(MAX_LINE + 4))..start];
        let before = before.rsplit(['\n', '\r']).next().unwrap_or_default();
        let rest = &text[start..text.floor_char_boundary(start + MAX_LINE + 4)];
        let rest = rest.split(['\n', '\r']).next().unwrap_or_default();
        let (value, after) = rest.split_at(rest.floor_char_boundary(location.span.end.saturating_sub(start)));

        let whole_line = before.len() + rest.len() <= MAX_LINE;
        let parts = if whole_line { [before, value, after] } else { ["... ", value, " ..."] };
        let [before, value, after] = parts.map(|part| escape(&part.replace('\t', " ")).into_owned());
        let underline = kind.span(before.len()..before.len() + value.len()).label(label);
        let snippet = Snippet::source([before, value, after].concat()).line_start(location.span.line as usize);
        (snippet.annotation(underline), whole_line)
    }
}

fn severity_name<S: serde::Serializer>(severity: &Severity, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(severity.name())
}
