//! Findings as compiler-style text, as JSON, and as GitHub workflow annotations.

use std::borrow::Cow;
use std::io::{self, Write};

use annotate_snippets::{Annotation, AnnotationKind, Level, Origin, Renderer, Snippet};
use anstream::adapter::strip_str;
use serde::Serialize;

use super::finding::Finding;
use super::landscape::{count, some_of};
use super::manifest::{Id, Place};
use super::{Findings, Landscape, Rule, Severity};
use crate::text::escape;

/// The longest line that is quoted whole, in bytes. Minified JSON is one line, and may hold Secrets.
const MAX_LINE: usize = 160;

/// The findings about a landscape, ready to print.
pub struct Report<'a> {
    pub landscape: &'a Landscape,
    /// The older manifests, for what could not be read of them.
    pub previous: &'a Landscape,
    pub findings: &'a Findings,
}

#[derive(Serialize)]
struct Entry<'a> {
    severity: &'static str,
    rule: &'static str,
    objects: Vec<&'a str>,
    file: &'a str,
    line: u32,
    column: u32,
    field: &'a str,
    message: &'a str,
}

#[derive(Serialize)]
struct Summary {
    shoots: usize,
    seeds: usize,
    other_objects: usize,
    files: usize,
    errors: usize,
    warnings: usize,
    notes: usize,
    ignored: usize,
}

impl Report<'_> {
    /// Leaves out unreadable input, which the command reports on standard error.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let renderer = Renderer::styled().term_width(MAX_LINE + 20);
        for finding in self.findings.kept.iter().filter(|finding| finding.rule != Rule::Unreadable) {
            writeln!(out, "{}\n", self.render(finding, &renderer))?;
        }
        writeln!(out, "{}", self.summary_line())
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Document<'a> {
            findings: Vec<Entry<'a>>,
            summary: Summary,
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
        for Entry { severity, rule, objects, file, line, column, message, .. } in self.entries() {
            let command = if severity == Severity::Note.name() { "notice" } else { severity };
            let file = property(file.strip_prefix("./").unwrap_or(file));
            let about = if let [object] | [object, _] = objects[..] { data(object) + ": " } else { String::new() };
            writeln!(out, "::{command} file={file},line={line},col={column},title={rule}::{about}{}", data(message))?;
        }
        writeln!(out, "{}", self.summary_line())
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let current = self.findings.kept.iter().map(|finding| (self.landscape, finding));
        current.chain(self.unreadable_previous().map(|fault| (self.previous, fault))).map(|(landscape, finding)| {
            Entry {
                severity: finding.severity.name(),
                rule: finding.rule.name(),
                objects: finding.objects.iter().map(Id::as_str).collect(),
                file: &landscape.files[finding.place.file].name,
                line: finding.place.span.line.max(1),
                column: finding.place.span.column.max(1),
                field: &finding.place.field,
                message: &finding.message,
            }
        })
    }

    fn unreadable_previous(&self) -> impl Iterator<Item = &Finding> {
        self.previous.faults.iter().filter(|fault| fault.rule == Rule::Unreadable)
    }

    fn summary(&self) -> Summary {
        Summary {
            shoots: self.landscape.shoots.len(),
            seeds: self.landscape.seed_names().len(),
            other_objects: self.landscape.others,
            files: self.landscape.files.len(),
            errors: self.findings.count(Severity::Error) + self.unreadable_previous().count(),
            warnings: self.findings.count(Severity::Warning),
            notes: self.findings.count(Severity::Note),
            ignored: self.findings.ignored,
        }
    }

    fn summary_line(&self) -> String {
        let Summary { shoots, seeds, other_objects, files, errors, warnings, notes, ignored } = self.summary();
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
        let primary = (&finding.place, &finding.place.field, AnnotationKind::Primary);
        let related = finding.related.iter().map(|(place, label)| (place, label, AnnotationKind::Context));
        for (place, label, kind) in [primary].into_iter().chain(related) {
            let (name, span) = (escape(&self.landscape.files[place.file].name), place.span);
            let (snippet, whole_line) = self.quote(place, escape(label), kind);
            group = if whole_line {
                group.element(snippet.path(name))
            } else {
                group
                    .element(Origin::path(name).line(span.line as usize).char_column(span.column as usize))
                    .element(snippet)
            };
        }
        let objects = some_of(finding.objects.iter().map(|id| escape(id.as_str())));
        let text = renderer.render(&[group.element(Level::NOTE.with_name("in").message(objects))]);
        // A quote that follows its own origin has no path, and would get an empty heading.
        let empty_heading = |line: &str| line.contains(":::") && strip_str(line).to_string().trim() == ":::";
        text.lines().filter(|line| !empty_heading(line)).collect::<Vec<_>>().join("\n")
    }

    /// The line of a place with its value underlined, or the value alone if the line is long.
    fn quote<'s>(
        &self,
        place: &Place,
        label: Cow<'s, str>,
        kind: AnnotationKind,
    ) -> (Snippet<'s, Annotation<'s>>, bool) {
        let text = &self.landscape.files[place.file].text;
        let start = text.floor_char_boundary(place.span.start);
        let before = &text[text.floor_char_boundary(start.saturating_sub(MAX_LINE + 4))..start];
        let before = before.rsplit(['\n', '\r']).next().unwrap_or_default();
        let rest = &text[start..text.floor_char_boundary(start + MAX_LINE + 4)];
        let rest = rest.split(['\n', '\r']).next().unwrap_or_default();
        let (value, after) = rest.split_at(rest.floor_char_boundary(place.span.end.saturating_sub(start)));

        let whole_line = before.len() + rest.len() <= MAX_LINE;
        let parts = if whole_line { [before, value, after] } else { ["... ", value, " ..."] };
        let [before, value, after] = parts.map(|part| escape(&part.replace('\t', " ")).into_owned());
        let underline = kind.span(before.len()..before.len() + value.len()).label(label);
        let snippet = Snippet::source([before, value, after].concat()).line_start(place.span.line as usize);
        (snippet.annotation(underline), whole_line)
    }
}
