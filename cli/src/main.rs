//! The `sapwood` command: flags, config, and the wiring of the roles.

mod admin;
mod allocator;
mod client;
mod command;
mod logging;
mod output;
mod run;
mod settings;
mod snapshot;
mod tracing_export;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use command::{Command, ConfigCommand, NodeCommand};
use logging::LogLevel;
use run::Roles;
use settings::Layered;
use tokio::runtime::Builder;

/// As clap exits after a mistake in the flags.
const BAD_SETTINGS: u8 = 2;

fn main() -> ExitCode {
    let (error, code) = match command::parse().map(|(command, layered)| start(command, &layered)) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) if error.is::<output::Closed>() => return ExitCode::SUCCESS,
        Ok(Err(error)) => (error, ExitCode::FAILURE),
        Err(error) => (error, ExitCode::from(BAD_SETTINGS)),
    };
    // Nothing more can be done if standard error is closed too.
    let _ = writeln!(std::io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
    code
}

fn start(command: Command, layered: &Layered) -> Result<()> {
    logging::start(command.settings().map_or(LogLevel::Warn, |settings| settings.log_level));
    for warning in &layered.warnings {
        tracing::warn!("{warning}");
    }
    sapwood_upstream::tls::install_provider();
    let traces = command.settings().map(tracing_export::start).transpose()?.flatten();
    let mut builder = match command.settings() {
        Some(_) => Builder::new_multi_thread(),
        None => Builder::new_current_thread(),
    };
    if let Some(threads) = command.settings().and_then(|settings| settings.threads) {
        builder.worker_threads(threads.into());
    }
    let runtime = builder.enable_all().on_thread_park(allocator::tidy).build()?;
    runtime.spawn(allocator::keep_tidy());
    let outcome = runtime.block_on(async {
        match command {
            Command::Up(settings) => run::run(Roles::All, *settings).await,
            Command::Gateway(settings) => run::run(Roles::Gateway, *settings).await,
            Command::Checker(settings) => run::run(Roles::Checker, *settings).await,
            Command::Publisher(settings) => run::run(Roles::Publisher, *settings).await,
            Command::Node { task: None, settings } => run::run(Roles::Node, *settings).await,
            Command::Node { task: Some(NodeCommand::Snapshot(task)), .. } => {
                snapshot::run(task).await
            }
            Command::Indexer(settings) => run::run(Roles::Indexer, *settings).await,
            Command::Index(command) => command.run().await,
            Command::Watch(watch) => watch.run().await,
            Command::Status(status) => status.run().await,
            Command::Doctor(doctor) => doctor.run().await,
            Command::Admin(admin) => admin.run().await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command::definition(), "sapwood", &mut script);
                output::line(String::from_utf8(script)?)
            }
            Command::Config(ConfigCommand::Check { settings, .. }) => {
                run::check(&settings)?;
                settings.print(&layered.origins)
            }
        }
    });
    // A call to a server that hangs must not hold up the exit.
    runtime.shutdown_background();
    traces.map(|traces| traces.shutdown());
    outcome
}
