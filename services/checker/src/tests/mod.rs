//! The decisions, against simulated backends and logs.
