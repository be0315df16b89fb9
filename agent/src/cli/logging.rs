//! The log, on standard error.

use crate::config::LogFormat;
use crate::stderr::Stderr;

pub fn init(format: LogFormat, level: tracing::Level) {
    let colour = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
    // A log that cannot be written must not stop the agent.
    let log = tracing_subscriber::fmt().with_writer(|| Stderr).log_internal_errors(false);
    let log = log.with_max_level(level).with_target(false);
    match format {
        LogFormat::Text => log.with_ansi(colour).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}
