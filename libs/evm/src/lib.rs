//! Block execution and calls on revm.
