//! What every command prints with: formats, colours and tables.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::doctor::Grade;
use crate::text::{escape, needs_escape};

/// The `-o` of a command that reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    #[value(alias = "text")]
    Table,
    Json,
}

/// Writes lines beside a column of labels, and escapes each.
pub struct Labelled<W> {
    out: W,
    width: usize,
}

/// Standard output. It drops colours off a terminal and under `NO_COLOR`.
pub fn stdout() -> anstream::AutoStream<io::StdoutLock<'static>> {
    anstream::AutoStream::auto(io::stdout().lock())
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(JsonEscaper(&mut out), value)?;
    writeln!(out)?;
    out.flush()
}

/// For a command whose exit status is a verdict, which holds even if nobody reads to the end.
pub fn unless_closed(printed: io::Result<()>) -> io::Result<()> {
    printed.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// Aligned columns with no borders.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn style(grade: Grade) -> Style {
    match grade {
        Grade::Ok => AnsiColor::Green.on_default(),
        Grade::Warn => AnsiColor::Yellow.on_default(),
        Grade::Fail => AnsiColor::Red.on_default(),
    }
}

impl<W: Write> Labelled<W> {
    pub fn new(out: W, width: usize) -> Self {
        Labelled { out, width }
    }

    /// The label stands beside the first line. With no lines, nothing is written.
    pub fn plain(&mut self, label: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
        self.styled(label, lines.into_iter().map(|line| (Style::new(), line)))
    }

    pub fn graded(&mut self, label: &str, lines: impl IntoIterator<Item = (Grade, impl AsRef<str>)>) -> io::Result<()> {
        self.styled(label, lines.into_iter().map(|(grade, line)| (style(grade), line)))
    }

    /// An empty line, and then text that is safe already.
    pub fn below(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "\n{text}")
    }

    fn styled(&mut self, mut label: &str, mut lines: impl Iterator<Item = (Style, impl AsRef<str>)>) -> io::Result<()> {
        let (bold, width) = (Style::new().bold(), self.width);
        lines.try_for_each(|(style, line)| {
            let label = std::mem::take(&mut label);
            writeln!(self.out, "{bold}{label:width$}{bold:#}  {style}{}{style:#}", escape(line.as_ref()))
        })
    }
}

/// JSON escapes only the controls below the space. This escapes the rest, which can occur in strings alone.
struct JsonEscaper<W>(W);

impl<W: Write> Write for JsonEscaper<W> {
    /// serde_json writes whole characters.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = str::from_utf8(bytes).map_err(io::Error::other)?;
        while let Some((at, c)) = rest.char_indices().find(|&(_, c)| c > '~' && needs_escape(c)) {
            write!(self.0, "{}\\u{:04x}", &rest[..at], u32::from(c))?;
            rest = &rest[at + c.len_utf8()..];
        }
        self.0.write_all(rest.as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
