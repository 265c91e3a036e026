//! Logs, on standard error.

use std::io::{IsTerminal, stderr};

use clap::ValueEnum;
use serde::Serialize;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

/// How much Sapwood's own code says.
#[derive(Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

/// Starts logging. Libraries stay at warnings, because below that they print URLs whole.
pub(crate) fn start(level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    let filter = Targets::new().with_target("sapwood", level).with_default(level.min(Level::WARN));
    let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_ansi(colour)
        .with_target(level > Level::INFO)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(filter).with(lines).init();
}
