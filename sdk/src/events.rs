//! Decoded events with weights: +1 when a block is added, and -1 when a reorg takes it back. A sink
//! that multiplies by the weight needs no reorg code.
//!
//! ```no_run
//! # async fn count() -> Result<(), Box<dyn std::error::Error>> {
//! use sapwood_sdk::{Follower, events::Abi};
//!
//! let abi = Abi::parse(["Transfer(address indexed from, address indexed to, uint256 value)"])?;
//! let mut events = Follower::builder(["http://127.0.0.1:8663"]).events([], abi)?;
//! let mut transfers = 0;
//! loop {
//!     let batch = events.next().await?;
//!     transfers += batch.events.iter().map(|event| event.weight).sum::<i64>();
//!     println!("{transfers} up to {}", batch.cursor);
//! }
//! # }
//! ```

use alloy_dyn_abi::{DynSolEvent, Specifier};
pub use alloy_dyn_abi::{DynSolType, DynSolValue};
pub use alloy_primitives::Address;
use alloy_primitives::B256;
use bytes::Bytes;
use serde_json::Value;

use crate::{
    Builder, Error, Follower,
    v1::{BlockStep, Header, Log, LogFilter, Step, TopicFilter},
};

/// Why events cannot be read from a signature or an ABI.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AbiError {
    /// One event is malformed, or anonymous.
    #[error("cannot use the event `{event}`: {reason}")]
    Event {
        /// Its signature or name.
        event: String,
        /// The cause.
        reason: String,
    },
    /// The text is no ABI.
    #[error("not an ABI, nor a Foundry or Hardhat artifact: {0}")]
    Json(String),
    /// There is nothing to decode.
    #[error("the ABI declares no event that has a signature topic")]
    Empty,
}

/// One parameter of an event.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// Its name; `_0`, `_1` and so on where it has none.
    pub name: String,
    /// Its declared type.
    pub kind: DynSolType,
    /// Whether it is in a topic. A topic holds only the hash of a string, array or tuple.
    pub indexed: bool,
}

/// An event's declaration.
#[derive(Clone, Debug)]
pub struct Signature {
    /// The event's name.
    pub name: String,
    /// Topic 0 of its logs.
    pub topic: B256,
    /// In the declared order.
    pub parameters: Vec<Parameter>,
    decoder: DynSolEvent,
}

impl Signature {
    /// Reads a declaration as Solidity writes it, with or without `event`.
    pub fn parse(text: &str) -> Result<Self, AbiError> {
        let event = alloy_json_abi::Event::parse(text.trim().trim_end_matches(';'));
        let form = "write it as `Name(type [indexed] name, ...)`";
        Self::new(&event.map_err(|_| unusable(text, form))?)
    }

    fn new(event: &alloy_json_abi::Event) -> Result<Self, AbiError> {
        if event.anonymous {
            return Err(unusable(&event.name, "an anonymous event has no topic to find it by"));
        }
        let parameters = event.inputs.iter().enumerate().map(|(at, input)| {
            let name = if input.name.is_empty() { format!("_{at}") } else { input.name.clone() };
            let kind = input.resolve().map_err(|error| unusable(&event.name, error))?;
            Ok(Parameter { name, kind, indexed: input.indexed })
        });
        Ok(Self {
            name: event.name.clone(),
            topic: event.selector(),
            parameters: parameters.collect::<Result<_, _>>()?,
            decoder: event.resolve().map_err(|error| unusable(&event.name, error))?,
        })
    }

    /// The value of each parameter, or `None` when `log` is not this event.
    pub fn decode(&self, log: &Log) -> Option<Vec<DynSolValue>> {
        let topics = log.topics.iter().map(|topic| B256::try_from(&topic[..]).ok());
        let topics = topics.collect::<Option<Vec<_>>>()?;
        let decoded = self.decoder.decode_log_parts(topics, &log.data).ok()?;
        let (mut indexed, mut body) = (decoded.indexed.into_iter(), decoded.body.into_iter());
        let next = |of: &Parameter| if of.indexed { indexed.next() } else { body.next() };
        self.parameters.iter().map(next).collect()
    }
}

fn unusable(event: &str, reason: impl ToString) -> AbiError {
    AbiError::Event { event: event.to_owned(), reason: reason.to_string() }
}

/// One or more events.
#[derive(Clone, Debug)]
pub struct Abi(Vec<Signature>);

impl Abi {
    /// The events with these declarations.
    pub fn parse(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, AbiError> {
        Self::new(texts.into_iter().map(|text| Signature::parse(text.as_ref())))
    }

    /// The events in a bare ABI, or in a Foundry or Hardhat artifact, except anonymous ones.
    pub fn from_json(json: &str) -> Result<Self, AbiError> {
        let malformed = |error: serde_json::Error| AbiError::Json(error.to_string());
        let file: Value = serde_json::from_str(json).map_err(malformed)?;
        let items = file.get("abi").unwrap_or(&file).as_array();
        let items = items.ok_or_else(|| AbiError::Json("it has no list of items".into()))?;
        let events =
            items.iter().filter(|item| item["type"] == "event" && item["anonymous"] != true);
        Self::new(events.map(|item| {
            let mut item = item.clone();
            item["anonymous"] = false.into();
            // Alloy borrows from the text that it reads.
            Signature::new(&serde_json::from_str(&item.to_string()).map_err(malformed)?)
        }))
    }

    fn new(events: impl Iterator<Item = Result<Signature, AbiError>>) -> Result<Self, AbiError> {
        let events = events.collect::<Result<Vec<_>, _>>()?;
        if events.is_empty() { Err(AbiError::Empty) } else { Ok(Self(events)) }
    }

    /// Its events.
    pub fn events(&self) -> &[Signature] {
        &self.0
    }

    /// Selects these events of these contracts; of any contract when there are none.
    pub fn filter(&self, contracts: impl IntoIterator<Item = Address>) -> LogFilter {
        let any_of = self.0.iter().map(|event| Bytes::from(event.topic.to_vec())).collect();
        let addresses = contracts.into_iter().map(|address| address.to_vec().into()).collect();
        LogFilter { addresses, topics: vec![TopicFilter { any_of }] }
    }

    /// The events of one step. Logs that fit none of the declarations are left out.
    pub fn weigh(&self, step: BlockStep) -> Batch {
        let weight = if step.step() == Step::Undo { -1 } else { 1 };
        let decode = |log: Log| {
            let (event, values) = self.0.iter().find_map(|e| Some((e, e.decode(&log)?)))?;
            let names = event.parameters.iter().map(|parameter| parameter.name.clone());
            let fields = names.zip(values).collect();
            Some(Event { weight, name: event.name.clone(), fields, log })
        };
        let (kind, BlockStep { header, logs, cursor, .. }) = (step.step(), step);
        let mut events: Vec<_> = logs.into_iter().filter_map(decode).collect();
        if kind == Step::Undo {
            events.reverse();
        }
        Batch { step: kind, header: header.unwrap_or_default(), events, cursor }
    }
}

/// A decoded log.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// 1, or -1 when it retracts the same event of an earlier batch.
    pub weight: i64,
    /// The event's name.
    pub name: String,
    /// Its parameters, in the declared order.
    pub fields: Vec<(String, DynSolValue)>,
    /// The log itself.
    pub log: Log,
}

impl Event {
    /// The parameter with this name.
    pub fn field(&self, name: &str) -> Option<&DynSolValue> {
        self.fields.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }
}

/// The events of one step, which may be none.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    /// What happened to the block.
    pub step: Step,
    /// The block.
    pub header: Header,
    /// In the order of the logs; retractions in reverse.
    pub events: Vec<Event>,
    /// Store it in the same transaction as the events' effects.
    pub cursor: String,
}

/// A [`Follower`] that hands over weighted events.
pub struct Events {
    follower: Follower,
    abi: Abi,
}

impl Events {
    /// Waits for the next step, as [`Follower::next`] does.
    pub async fn next(&mut self) -> Result<Batch, Error> {
        Ok(self.abi.weigh(self.follower.next().await?))
    }
}

impl Builder {
    /// Follows the events of `abi` from these contracts; from any contract when there are none.
    pub fn events(
        self,
        contracts: impl IntoIterator<Item = Address>,
        abi: Abi,
    ) -> Result<Events, Error> {
        Ok(Events { follower: self.logs(abi.filter(contracts)).build()?, abi })
    }
}
