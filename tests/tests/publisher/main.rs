//! The publisher, in this process, over real servers and the scripted node.

mod finality;
mod following;
mod leadership;
mod objects;
mod reader;
mod reorgs;
mod resuming;
mod rig;
mod upstreams;
