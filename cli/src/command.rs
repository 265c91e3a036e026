//! The command line: its commands, and errors that never repeat what may be a key.

use std::{ffi::OsString, path::PathBuf};

use anyhow::Result;
use clap::{
    ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand,
    error::{ContextKind, ContextValue},
};

use crate::{
    client::{AdminCommand, Doctor, IndexCommand, Status, Watch},
    settings::{Layered, Settings, extend_flags, gather, quotable},
};

const SOURCES: &str = "Each flag is also a variable: --data-dir is SAPWOOD_DATA_DIR. \
    A flag beats a variable, which beats the --config file, where it is data_dir.";

/// An Ethereum query cluster: a block-aware gateway and a stream of confirmed blocks.
#[derive(Parser)]
#[command(name = "sapwood", version, after_help = SOURCES)]
pub(crate) enum Command {
    /// Runs every role in one process; with no backend, on a demo chain
    #[command(after_help = SOURCES)]
    Up(Box<Settings>),
    /// Runs a gateway, which answers clients
    #[command(after_help = SOURCES)]
    Gateway(Box<Settings>),
    /// Runs a checker, which confirms the blocks that the backends hold
    #[command(after_help = SOURCES)]
    Checker(Box<Settings>),
    /// Runs a publisher, which follows the upstreams' heads
    #[command(after_help = SOURCES)]
    Publisher(Box<Settings>),
    /// Runs a query node, which answers calls from its own state
    #[command(after_help = SOURCES, args_conflicts_with_subcommands = true)]
    Node {
        #[command(subcommand)]
        task: Option<NodeCommand>,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// Runs an indexer, which stores event logs and keeps views of them
    #[command(after_help = SOURCES)]
    Indexer(Box<Settings>),
    /// Reads a running index
    #[command(subcommand)]
    Index(IndexCommand),
    /// Prints the stream of confirmed blocks
    Watch(Watch),
    /// Shows a running process's chains and backends
    Status(Status),
    /// Reports what a node supports, and how Sapwood would use it
    Doctor(Doctor),
    /// Changes a running cluster
    #[command(subcommand)]
    Admin(AdminCommand),
    /// Works with settings
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Prints the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub(crate) enum NodeCommand {
    /// Copies a stopped node's state through the object store
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
}

#[derive(Subcommand)]
pub(crate) enum SnapshotCommand {
    /// Stores the state of the last final block
    #[command(after_help = SOURCES)]
    Export(Box<Settings>),
    /// Fills an empty State node from the latest snapshot
    #[command(after_help = SOURCES)]
    Import(Box<Settings>),
}

#[derive(Subcommand)]
pub(crate) enum ConfigCommand {
    /// Validates the settings and prints them, without contacting anything
    #[command(after_help = SOURCES)]
    Check {
        /// The same as --config
        #[arg(conflicts_with = "config")]
        file: Option<PathBuf>,
        #[command(flatten)]
        settings: Box<Settings>,
    },
}

impl Command {
    /// The same as [`Self::settings`], to keep.
    pub(crate) fn into_settings(self) -> Option<Settings> {
        match self {
            Self::Up(settings)
            | Self::Gateway(settings)
            | Self::Checker(settings)
            | Self::Indexer(settings)
            | Self::Node { settings, .. }
            | Self::Publisher(settings) => Some(*settings),
            _ => None,
        }
    }

    /// The settings of a command that runs roles.
    pub(crate) fn settings(&self) -> Option<&Settings> {
        match self {
            Self::Up(settings)
            | Self::Gateway(settings)
            | Self::Checker(settings)
            | Self::Indexer(settings)
            | Self::Node { settings, .. }
            | Self::Publisher(settings) => Some(settings),
            Self::Index(_)
            | Self::Watch(_)
            | Self::Status(_)
            | Self::Doctor(_)
            | Self::Admin(_)
            | Self::Completions { .. }
            | Self::Config(_) => None,
        }
    }
}

/// Every command, with every flag.
pub(crate) fn definition() -> clap::Command {
    extend_flags(Command::command())
}

/// The command that this process was given. Exits after help, or a mistake in its flags.
/// Called again, it reads the files again.
pub(crate) fn parse() -> Result<(Command, Layered)> {
    let mut words = with_two_dashes(std::env::args_os().collect());
    let root = definition();
    let typed = matches(&root, &words);
    let (mut command, mut typed, mut depth) = (&root, &typed, 1);
    while let Some((name, inner)) = typed.subcommand() {
        command = command.find_subcommand(name).expect("clap matched this subcommand");
        (typed, depth) = (inner, depth + 1);
    }
    let mut layered = gather(command, typed)?;
    words.splice(depth..depth, layered.flags.drain(..).map(Into::into));
    Ok((Command::from_arg_matches(&matches(&root, &words))?, layered))
}

/// Leafage's programs spell these flags with one dash, and listen at a bare port on every interface.
fn with_two_dashes(mut words: Vec<OsString>) -> Vec<OsString> {
    let everywhere = |port: &str| port.parse::<u16>().ok().map(|port| format!(":{port}"));
    for at in 0..words.len() {
        let text = words[at].to_string_lossy().into_owned();
        let (flag, value) = text.split_once('=').unwrap_or((&text, ""));
        match (
            flag,
            everywhere(value),
            words.get(at + 1).and_then(|next| everywhere(next.to_str()?)),
        ) {
            ("-listen", Some(address), _) => words[at] = format!("--listen={address}").into(),
            ("-listen", None, Some(address)) if value.is_empty() => {
                (words[at], words[at + 1]) = ("--listen".into(), address.into())
            }
            ("-listen" | "-config", ..) => words[at] = format!("-{text}").into(),
            _ => {}
        }
    }
    words
}

fn matches(root: &clap::Command, words: &[OsString]) -> ArgMatches {
    root.clone().try_get_matches_from(words).unwrap_or_else(|mut error| {
        let typed = match error.kind() {
            clap::error::ErrorKind::UnknownArgument => ContextKind::InvalidArg,
            clap::error::ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
            _ => ContextKind::InvalidValue,
        };
        if let Some(ContextValue::String(text)) = error.get(typed)
            && quotable(text) != text
        {
            error.insert(typed, ContextValue::String(quotable(text).to_owned()));
            error.remove(ContextKind::Suggested);
        }
        error.exit()
    })
}
