//! Views as their users write them, and the checks that turn them into definitions.

use std::path::{Path, PathBuf};

use alloy_primitives::{Address, U64};
use anyhow::{Context, Result, bail, ensure};
use sapwood_sdk::events::{Abi, Signature};
use serde::Deserialize;

use super::{
    Condition, Kind, Term, View,
    field::{Field, layout},
};

/// Keeps a key within what the store allows.
const MAX_KEYS: usize = 8;
const MAX_NAME: usize = 64;

/// Longest first, each with whether a smaller, an equal and a greater value pass.
const OPERATORS: [(&str, [bool; 3]); 6] = [
    ("==", [false, true, false]),
    ("!=", [true, false, true]),
    ("<=", [true, true, false]),
    (">=", [false, true, true]),
    ("<", [true, false, false]),
    (">", [false, false, true]),
];

/// The events of a built-in view, each with whether it takes away from the holder.
type Builtin = &'static [(&'static str, bool)];

const ERC20: Builtin = &[
    ("Transfer(address indexed, address indexed holder, uint256 value)", false),
    ("Transfer(address indexed holder, address indexed, uint256 value)", true),
];
const WRAPPED: Builtin = &[
    ("Deposit(address indexed holder, uint256 value)", false),
    ("Withdrawal(address indexed holder, uint256 value)", true),
];
const ERC721: Builtin = &[
    ("Transfer(address indexed, address indexed owner, uint256 indexed token)", false),
    ("Transfer(address indexed owner, address indexed, uint256 indexed token)", true),
];

/// One entry of a file of views.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ViewSpec {
    name: String,
    chain: Option<U64>,
    from: Option<U64>,
    erc20: Option<String>,
    deposits: Option<bool>,
    erc721: Option<String>,
    #[serde(default)]
    contracts: Vec<String>,
    abi: Option<PathBuf>,
    #[serde(default)]
    events: Vec<TermSpec>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct TermSpec {
    event: String,
    #[serde(default, rename = "where")]
    conditions: Vec<String>,
    #[serde(default)]
    group_by: Vec<String>,
    sum: Option<String>,
    #[serde(default)]
    subtract: bool,
}

fn builtin(events: &[Builtin], keys: &[&str], sum: Option<&str>) -> Vec<TermSpec> {
    // The zero address stands for minting and burning, and holds nothing.
    let real = keys.last().map(|holder| format!("{holder} != {}", Address::ZERO));
    let term = |(event, subtract): (&str, bool)| TermSpec {
        event: event.to_owned(),
        conditions: real.iter().cloned().collect(),
        group_by: keys.iter().map(|key| key.to_string()).collect(),
        sum: sum.map(str::to_owned),
        subtract,
    };
    events.concat().into_iter().map(term).collect()
}

impl ViewSpec {
    /// Checks a file's views. `read` gives the text of an ABI file that one of them names.
    pub fn compile_all(
        specs: Vec<Self>,
        read: impl Fn(&Path) -> std::io::Result<String>,
    ) -> Result<Vec<View>> {
        let mut views: Vec<View> = Vec::new();
        for spec in specs {
            let name = spec.name.clone();
            let view = spec.compile(&read).with_context(|| format!("in the view `{name}`"))?;
            let apart = |other: &View| other.chain.zip(view.chain).is_some_and(|(a, b)| a != b);
            let unique = views.iter().all(|other| other.name != name || apart(other));
            ensure!(unique, "two views of one chain are named `{name}`");
            views.push(view);
        }
        Ok(views)
    }

    fn compile(self, read: impl Fn(&Path) -> std::io::Result<String>) -> Result<View> {
        let Self { name, chain, from, erc20, deposits, erc721, contracts, abi, events } = self;
        let [chain, from] = [chain, from].map(|number| number.map(|number| number.to()));
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        ensure!(
            plain && (1..=MAX_NAME).contains(&name.len()),
            "a name is 1 to {MAX_NAME} letters, digits, dots, dashes and underscores"
        );
        ensure!(deposits.is_none() || erc20.is_some(), "`deposits` goes with `erc20`");
        let is_balances = erc20.is_some();
        let custom = !contracts.is_empty() || !events.is_empty() || abi.is_some();
        let (contracts, events) = match (erc20, erc721) {
            (Some(token), None) if !custom => {
                let wrapped = if deposits.unwrap_or(true) { WRAPPED } else { &[] };
                (vec![token], builtin(&[ERC20, wrapped], &["holder"], Some("value")))
            }
            (None, Some(token)) if !custom => {
                (vec![token], builtin(&[ERC721], &["token", "owner"], None))
            }
            (None, None) if !contracts.is_empty() && !events.is_empty() => (contracts, events),
            _ => bail!("give either `erc20`, or `erc721`, or `contracts` and `events`"),
        };
        let contracts = contracts.iter().map(|text| Kind::Address.parse(text));
        let mut contracts =
            contracts.map(|word| word.map(Address::from_word)).collect::<Result<Vec<_>>>()?;
        contracts.sort_unstable();
        contracts.dedup();

        let load = |path: PathBuf| {
            let abi = read(&path).map_err(anyhow::Error::from);
            let abi = abi.and_then(|text| Ok(Abi::from_json(&text)?));
            abi.with_context(|| format!("cannot use {}", path.display()))
        };
        let abi = abi.map(load).transpose()?;
        let terms = events.iter().map(|term| term.compile(abi.as_ref()));
        let terms = terms.collect::<Result<Vec<_>>>()?;
        let kinds = |term: &Term| term.key.iter().map(|field| field.kind).collect::<Vec<_>>();
        ensure!(
            terms.iter().all(|term| kinds(term) == kinds(&terms[0])),
            "every event must be grouped by the same types, in the same order"
        );
        let keys = events[0].group_by.iter().cloned().zip(kinds(&terms[0])).collect();
        Ok(View { name, id: 0, chain, contracts, from, is_balances, keys, terms }.identified()?)
    }
}

impl TermSpec {
    fn compile(&self, abi: Option<&Abi>) -> Result<Term> {
        let event = &self.signature(abi)?;
        ensure!(self.group_by.len() <= MAX_KEYS, "`group_by` takes at most {MAX_KEYS} names");
        let sum = self.sum.as_ref().map(|name| Field::find(event, name)).transpose()?;
        let numeric = sum.is_none_or(|field| matches!(field.kind, Kind::Uint | Kind::Int));
        ensure!(numeric, "`sum` takes a number");
        let (topics, words) = layout(event, event.parameters.len());
        let conditions = self.conditions.iter().map(|text| condition(event, text));
        let key = self.group_by.iter().map(|name| Field::find(event, name));
        Ok(Term {
            topic: event.topic,
            topics,
            words,
            conditions: conditions.collect::<Result<_>>()?,
            key: key.collect::<Result<_>>()?,
            sum,
            subtract: self.subtract,
        })
    }

    fn signature(&self, abi: Option<&Abi>) -> Result<Signature> {
        let name = &self.event;
        if name.contains('(') {
            return Ok(Signature::parse(name)?);
        }
        let abi = abi.with_context(|| format!("give `{name}` its parameters, or name an `abi`"))?;
        let mut named = abi.events().iter().filter(|event| event.name == *name);
        let event = named.next().with_context(|| format!("the ABI has no event `{name}`"))?;
        ensure!(named.next().is_none(), "the ABI has several `{name}`; write out the one meant");
        Ok(event.clone())
    }
}

fn condition(event: &Signature, text: &str) -> Result<Condition> {
    let split = OPERATORS.iter().find_map(|(sign, passes)| Some((text.split_once(sign)?, *passes)));
    let ((name, value), passes) = split.with_context(|| {
        format!("`{text}` is not a name, one of == != < <= > >=, and then a value")
    })?;
    let field = Field::find(event, name.trim())?;
    Ok(Condition { field, passes, value: field.kind.parse(value.trim())? })
}
