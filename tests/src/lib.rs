//! End-to-end, fault and benchmark harnesses over the real binary.
