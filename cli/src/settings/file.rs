//! Reads the YAML config file: a mapping from settings to values, each kept as it was typed.

use std::{fmt, fs::File, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use clap::Command;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::{
    layers::{self, Layer, Origin},
    leafage, proxy,
    values::quotable,
};

/// A text file, in the encoding that its byte-order mark names, else UTF-8.
pub(super) fn text(path: &Path) -> std::io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.into_owned())
}

/// What a key's value looks like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    One,
    /// A mapping counts as a list of `NAME=VALUE`.
    List,
    /// A mapping of further keys.
    Section,
    Ignored,
}

/// The settings of `command` that the file at `path` gives.
pub(super) fn read(path: &Path, command: &Command, warnings: &mut Vec<String>) -> Result<Layer> {
    let names = || {
        let own = layers::settings(command).filter(|(name, _)| *name != "config");
        let flat = own.map(|(name, arg)| (name, layers::is_list(arg))).chain(leafage::keys());
        flat.map(|(name, list)| (name, if list { Shape::List } else { Shape::One }))
            .chain(proxy::keys())
    };
    let shape = |key: &str| {
        let holds =
            |(name, _): (&str, _)| name.strip_prefix(key).is_some_and(|rest| rest.starts_with('.'));
        let own = names().find(|(name, _)| *name == key).map(|(_, shape)| shape);
        own.or(names().any(holds).then_some(Shape::Section))
    };
    let at = |line| Origin::File { path: path.to_owned(), line };

    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let options = serde_saphyr::options! { with_snippet: false };
    let entries = serde_saphyr::with_deserializer_from_reader_with_options(file, options, |yaml| {
        Mapping { shape: &shape, path: String::new() }.deserialize(yaml)
    });
    let entries = entries.map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        let reason = serde_saphyr::MessageFormatter::format_message(&UserMessageFormatter, &error);
        anyhow!("{}: {reason}", at(line))
    })?;

    let (mut layer, mut seen) = (Layer::new(), Vec::new());
    for Entry { key, line, values } in entries {
        let Some(list) = shape(&key).map(|shape| shape != Shape::One) else {
            let meant = layers::nearest(&key.to_lowercase(), names().map(|(name, _)| name));
            let hint = meant.map_or_else(
                || "`sapwood up --help` lists them".to_owned(),
                |name| format!("did you mean `{name}`?"),
            );
            bail!(
                "{}: unknown setting `{}`; {hint}",
                at(line),
                key.split('.').map(quotable).collect::<Vec<_>>().join(".")
            );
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
    proxy::translate(&mut layer, &seen, &at(1), warnings)?;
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
    shape: &'a dyn Fn(&str) -> Option<Shape>,
    /// What the keys of a section begin with.
    path: String,
}

impl<'de> DeserializeSeed<'de> for Mapping<'_> {
    type Value = Vec<Entry>;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Vec<Entry>, D::Error> {
        yaml.deserialize_any(self)
    }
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
            let (key, line) =
                (self.path.clone() + &key.value.replace('-', "_"), key.referenced.line());
            let values =
                match (self.shape)(&key) {
                    Some(Shape::Section) => {
                        entries.extend(map.next_value_seed(Mapping {
                            shape: self.shape,
                            path: format!("{key}."),
                        })?);
                        Vec::new()
                    }
                    Some(Shape::List) => {
                        let Spanned { value, referenced, defined } = map.next_value()?;
                        match value {
                            List::One(text) => vec![Spanned::new(text, referenced, defined)],
                            List::Many(items) => items,
                        }
                    }
                    Some(Shape::One) => map.next_value::<Option<_>>()?.into_iter().collect(),
                    Some(Shape::Ignored) | None => {
                        map.next_value::<IgnoredAny>().map(|_| Vec::new())?
                    }
                };
            entries.push(Entry { key, line, values });
        }
        Ok(entries)
    }
}

fn pair((name, value): (String, Spanned<String>)) -> Spanned<String> {
    Spanned::new(format!("{name}={}", value.value), value.referenced, value.defined)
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

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<List, A::Error> {
        let pairs = std::iter::from_fn(|| pairs.next_entry().transpose());
        pairs.map(|entry| entry.map(pair)).collect::<Result<_, _>>().map(List::Many)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<List, A::Error> {
        let items = std::iter::from_fn(|| items.next_element::<Option<_>>().transpose());
        items.filter_map(Result::transpose).collect::<Result<_, _>>().map(List::Many)
    }
}
