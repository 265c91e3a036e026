//! Each role as its own process, over real etcd, Kafka and S3.

mod checker;
mod faults;
mod gateways;
mod rig;
