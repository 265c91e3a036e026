//! Reads the file of clients' keys. No error here repeats a key.

use std::{collections::BTreeSet, path::Path};

use alloy_primitives::aliases::U32;
use anyhow::{Context, Result, anyhow, ensure};
use sapwood_gateway::{Access, Grant};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{file, values};

const SHORTEST_KEY: usize = 16;
const FORM: &str = "expected a list of clients, each with `name` and `key`, and optionally \
                    `rate` and the lists `allow` and `deny`";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Client {
    name: Spanned<String>,
    /// Without one, the entry is for JWTs with this subject.
    key: Option<String>,
    #[serde(default)]
    allow: Vec<String>,
    #[serde(default)]
    deny: Vec<String>,
    rate: Option<U32>,
}

pub(super) fn read(path: &Path, access: &mut Access) -> Result<()> {
    let (text, shown) = (file::text(path), path.display());
    let text = text.with_context(|| format!("cannot read {shown}"))?;
    let clients: Vec<Client> = serde_saphyr::from_str(&text).map_err(|error| {
        anyhow!("{shown}:{}: {FORM}", error.location().map_or(1, |at| at.line()))
    })?;
    // An empty file would let everyone in.
    ensure!(!clients.is_empty(), "{shown}: {FORM}");
    let mut seen = BTreeSet::new();
    for Client { name, key, allow, deny, rate } in clients {
        let at = format!("{shown}:{}", name.referenced.line());
        for method in allow.iter().chain(&deny) {
            values::method(method).map_err(|expected| anyhow!("{at}: {expected}"))?;
        }
        ensure!(rate != Some(U32::ZERO), "{at}: a `rate` is above 0");
        if let Some(key) = &key {
            let plain =
                key.len() >= SHORTEST_KEY && key.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(plain, "{at}: a key is {SHORTEST_KEY} or more ASCII characters, with no space");
            ensure!(seen.insert(key.clone()), "{at}: another client has the same key");
        }
        ensure!(key.is_some() || access.jwt.is_some(), "{at}: this client has no `key`");
        access.grant(
            Grant { name: name.value, allow, deny, rate: rate.map(|rate| rate.to()) },
            key.as_slice(),
        );
    }
    Ok(())
}
