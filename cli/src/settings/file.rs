//! Reads the YAML config file: a mapping from settings to values, each kept as it was typed.

use std::{fmt, fs::File, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use clap::Command;
use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::{
    layers::{self, Layer, Origin},
    leafage,
    values::quotable,
};

/// A text file, in the encoding that its byte-order mark names, else UTF-8.
pub(super) fn text(path: &Path) -> std::io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.into_owned())
}

/// The settings of `command` that the file at `path` gives.
pub(super) fn read(path: &Path, command: &Command, warnings: &mut Vec<String>) -> Result<Layer> {
    let names = || {
        let own = layers::settings(command).filter(|(name, _)| *name != "config");
        own.map(|(name, arg)| (name, layers::is_list(arg))).chain(leafage::keys())
    };
    let is_list = |key: &str| names().find(|(name, _)| *name == key).map(|(_, list)| list);
    let at = |line| Origin::File { path: path.to_owned(), line };

    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let options = serde_saphyr::options! { with_snippet: false };
    let entries = serde_saphyr::with_deserializer_from_reader_with_options(file, options, |yaml| {
        yaml.deserialize_any(Mapping { is_list: &is_list })
    });
    let entries = entries.map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        let reason = serde_saphyr::MessageFormatter::format_message(&UserMessageFormatter, &error);
        anyhow!("{}: {reason}", at(line))
    })?;

    let (mut layer, mut seen) = (Layer::new(), Vec::new());
    for Entry { key, line, values } in entries {
        let Some(list) = is_list(&key) else {
            let meant = layers::nearest(&key.to_lowercase(), names().map(|(name, _)| name));
            let hint = meant.map_or_else(
                || "`sapwood up --help` lists them".to_owned(),
                |name| format!("did you mean `{name}`?"),
            );
            bail!("{}: unknown setting `{}`; {hint}", at(line), quotable(&key));
        };
        if seen.contains(&key) {
            bail!("{}: `{key}` is given twice", at(line));
        }
        let split = |v: &Spanned<String>| layers::split(&v.value, list, &at(v.referenced.line()));
        let values: Vec<_> = values.iter().flat_map(split).collect();
        if !values.is_empty() {
            layer.insert(key.clone(), values);
        }
        seen.push(key);
    }
    leafage::translate(&mut layer, warnings)?;
    Ok(layer)
}

struct Entry {
    key: String,
    line: u64,
    values: Vec<Spanned<String>>,
}

/// Reads each value in its setting's shape, so that `010` or `1.10` stays the text that it is.
struct Mapping<'a> {
    /// `None` for an unknown key.
    is_list: &'a dyn Fn(&str) -> Option<bool>,
}

impl<'de> Visitor<'de> for Mapping<'_> {
    type Value = Vec<Entry>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("lines of the form `setting: value`")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    /// The default would repeat the text, which may be a URL with its key.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<Self::Value, E> {
        Err(E::invalid_type(de::Unexpected::Other("text"), &self))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            let (key, line) = (key.value.replace('-', "_"), key.referenced.line());
            let values = match (self.is_list)(&key) {
                Some(true) => {
                    let Spanned { value, referenced, defined } = map.next_value()?;
                    match value {
                        List::One(text) => vec![Spanned::new(text, referenced, defined)],
                        List::Many(items) => items,
                    }
                }
                Some(false) => map.next_value::<Option<_>>()?.into_iter().collect(),
                None => map.next_value::<IgnoredAny>().map(|_| Vec::new())?,
            };
            entries.push(Entry { key, line, values });
        }
        Ok(entries)
    }
}

/// The value of a repeatable setting.
enum List {
    One(String),
    Many(Vec<Spanned<String>>),
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        yaml.deserialize_any(ListVisitor)
    }
}

struct ListVisitor;

impl<'de> Visitor<'de> for ListVisitor {
    type Value = List;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, or a list of them")
    }

    fn visit_unit<E>(self) -> Result<List, E> {
        Ok(List::Many(Vec::new()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<List, E> {
        Ok(List::One(number.to_string()))
    }

    fn visit_str<E>(self, text: &str) -> Result<List, E> {
        Ok(List::One(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<List, A::Error> {
        let items = std::iter::from_fn(|| items.next_element::<Option<_>>().transpose());
        items.filter_map(Result::transpose).collect::<Result<_, _>>().map(List::Many)
    }
}
