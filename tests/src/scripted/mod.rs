//! An in-process Ethereum node, for faults that a real one will not show on demand.

mod answer;
mod block;
mod chain;
mod methods;
mod node;

pub use answer::{Answer, Call};
pub use chain::ScriptedChain;
pub use node::ScriptedNode;
