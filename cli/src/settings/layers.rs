//! Turns `SAPWOOD_*` variables and the config file into the flags that they stand for, so that a
//! setting is defined and parsed once. A flag beats a variable, which beats the file.

use std::{any::TypeId, collections::BTreeMap, error::Error as _, fmt, path::PathBuf};

use anyhow::{Context, Result, bail};
use clap::{
    Arg, ArgAction, ArgMatches, Command,
    builder::{BoolishValueParser, PossibleValue, Resettable},
    parser::ValueSource,
};

use super::{file, values::Secret};

const PREFIX: &str = "SAPWOOD_";
/// Added to a secret's name, this names the setting that gives a file to read it from.
const FROM_FILE: &str = "_file";

/// Where a value was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Flag,
    Variable(String),
    File { path: PathBuf, line: u64 },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag => f.write_str("flag"),
            Self::Variable(name) => f.write_str(name),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
        }
    }
}

/// One value of a setting, as it was typed.
#[derive(Clone)]
pub(super) struct Given {
    pub(super) text: String,
    pub(super) origin: Origin,
}

/// What one source says, by setting. A setting's name is its flag's, with `_` for `-`.
pub(super) type Layer = BTreeMap<String, Vec<Given>>;

/// What the sources add to a command line.
#[derive(Default)]
pub(crate) struct Layered {
    /// Flags for what the command line left out.
    pub(crate) flags: Vec<String>,
    /// The source that won, for each setting that is not at its default.
    pub(crate) origins: BTreeMap<String, Origin>,
    pub(crate) warnings: Vec<String>,
}

/// Gives each flag of `command` the forms that its kind has everywhere: `=false` for a switch,
/// commas for a list, and a `-file` twin for a secret.
pub(crate) fn extend_flags(command: Command) -> Command {
    let twins: Vec<_> = command.get_arguments().filter(|arg| is_secret(arg)).map(twin).collect();
    let command = command.mut_args(|arg| match arg.get_action() {
        ArgAction::Append => arg.value_delimiter(','),
        ArgAction::SetTrue => (arg.num_args(0..=1).require_equals(true).value_name("BOOL"))
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true),
        _ => arg,
    });
    command.args(twins).mut_subcommands(extend_flags)
}

fn twin(secret: &Arg) -> Arg {
    let flag = secret.get_long().unwrap_or_default();
    Arg::new(format!("{}{FROM_FILE}", secret.get_id()))
        .long(format!("{flag}-file"))
        .value_name("FILE")
        .help(format!("Reads --{flag} from a file"))
        .help_heading(Resettable::from(
            secret.get_help_heading().map(|text| text.to_owned().into()),
        ))
        .display_order(secret.get_display_order())
}

fn is_secret(arg: &Arg) -> bool {
    arg.get_value_parser().type_id() == TypeId::of::<Secret>()
}

pub(super) fn is_list(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::Append)
}

/// The settings of `command`, with their names.
pub(super) fn settings(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let flags = command.get_arguments().filter(|arg| arg.get_long().is_some());
    flags.map(|arg| (arg.get_id().as_str(), arg))
}

/// The values in `text`: none when it is blank, and for a list, those between commas or spaces.
pub(super) fn split(text: &str, list: bool, origin: &Origin) -> Vec<Given> {
    let parts = text.split(|c: char| list && (c == ',' || c.is_whitespace())).map(str::trim);
    let given = |text: &str| Given { text: text.to_owned(), origin: origin.clone() };
    parts.filter(|text| !text.is_empty()).map(given).collect()
}

/// The one of `names` that `typed` was probably meant to be.
pub(super) fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = names.map(|name| (strsim::jaro_winkler(typed, name), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// Reads the other sources for `command`, whose own flags are in `matches`.
pub(crate) fn gather(command: &Command, matches: &ArgMatches) -> Result<Layered> {
    let mut layered = Layered::default();
    let mut layers = vec![flags(command, matches), variables(command, &mut layered.warnings)?];
    let path = layers.iter().find_map(|layer| layer.get("config")?.first());
    let named = matches.try_get_one::<PathBuf>("file").ok().flatten().cloned();
    if let Some(path) = named.or(path.map(|given| given.text.clone().into())) {
        layers.push(file::read(&path, command, &mut layered.warnings)?);
    }
    for (name, arg) in settings(command) {
        let twin = format!("{name}{FROM_FILE}");
        let mut sources = layers.iter().map(|layer| {
            (layer.get(name), layer.get(&twin).and_then(|v| v.first()).filter(|_| is_secret(arg)))
        });
        // A mistake is refused even where another source overrides it.
        for given in sources.clone().filter_map(|(values, _)| values).flatten() {
            if given.origin != Origin::Flag {
                check(arg, &given.text).with_context(|| format!("{}: {name}", given.origin))?;
            }
        }
        let (origin, texts) = match sources.find(|source| !matches!(source, (None, None))) {
            Some((Some(_), Some(_))) => bail!("give {name} or {twin}, not both"),
            Some((None, Some(path))) => {
                let secret = read_secret(arg, &path.text)
                    .with_context(|| format!("cannot read {name} from the file in {twin}"))?;
                (&path.origin, vec![secret])
            }
            Some((Some(values), None)) => {
                let unsaid = values.iter().filter(|given| given.origin != Origin::Flag);
                (&values[0].origin, unsaid.map(|given| given.text.clone()).collect())
            }
            _ => continue,
        };
        layered.flags.extend(texts.iter().map(|text| flag(arg, text)));
        layered.origins.insert(name.to_owned(), origin.clone());
    }
    Ok(layered)
}

fn flags(command: &Command, matches: &ArgMatches) -> Layer {
    let typed = settings(command)
        .filter(|(name, _)| matches.value_source(name) == Some(ValueSource::CommandLine));
    let first = |name| {
        let text = matches.get_raw(name)?.next()?.to_string_lossy().into_owned();
        Some((name.to_owned(), vec![Given { text, origin: Origin::Flag }]))
    };
    typed.filter_map(|(name, _)| first(name)).collect()
}

fn variables(command: &Command, warnings: &mut Vec<String>) -> Result<Layer> {
    let mut layer = Layer::new();
    for (variable, value) in std::env::vars_os() {
        let variable = variable.to_string_lossy();
        let Some(name) = variable.strip_prefix(PREFIX).map(str::to_lowercase) else { continue };
        let Some((_, arg)) = settings(command).find(|(known, _)| *known == name) else {
            // Others may belong to another command, or to an orchestrator.
            let mut near = settings(command).map(|(known, _)| known);
            let slip = |known: &&str| strsim::osa_distance(known, &name) <= known.len() / 6;
            if let Some(meant) = near.find(slip).map(str::to_uppercase) {
                warnings.push(format!("{variable} has no effect; did you mean {PREFIX}{meant}?"));
            }
            continue;
        };
        let text = value.to_str().with_context(|| format!("{variable} is not UTF-8"))?;
        let values = split(text, is_list(arg), &Origin::Variable(variable.into_owned()));
        if !values.is_empty() {
            layer.insert(name, values);
        }
    }
    Ok(layer)
}

fn read_secret(arg: &Arg, path: &str) -> Result<String> {
    let text = std::fs::read_to_string(path)?;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    check(arg, text)?;
    Ok(text.to_owned())
}

fn flag(arg: &Arg, text: &str) -> String {
    format!("--{}={text}", arg.get_long().unwrap_or_default())
}

/// Parses `text` as the flag would. The error never repeats it.
fn check(arg: &Arg, text: &str) -> Result<()> {
    let alone = Arg::new("value").long("value").value_parser(arg.get_value_parser().clone());
    let line = ["sapwood".to_owned(), flag(&alone, text)];
    let Err(error) = Command::new("sapwood").arg(alone).try_get_matches_from(line) else {
        return Ok(());
    };
    let choices = arg.get_possible_values();
    let choices: Vec<_> =
        choices.iter().filter(|value| !value.is_hide_set()).map(PossibleValue::get_name).collect();
    match error.source() {
        Some(reason) if choices.is_empty() => bail!("{reason}"),
        _ => bail!("expected one of {}", choices.join(", ")),
    }
}
