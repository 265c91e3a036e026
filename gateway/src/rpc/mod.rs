//! JSON-RPC as text: envelopes, the table of methods, and block parameters. No I/O.

mod block_param;
pub(crate) mod envelope;
mod methods;
pub(crate) mod output;
mod template;

pub(crate) use block_param::BlockParam;
pub(crate) use methods::{Data, Form, METHOD_COUNT, Method, NodeKind, Route, Spec, matches_any};
pub(crate) use template::{Blocks, Target, Template, positional};
