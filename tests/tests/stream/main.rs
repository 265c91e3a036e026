//! `SubscribeBlocks`, `QueryService` and `sapwood watch`, through the real binary.

mod queries;
mod subscribing;
mod watch;
