//! Guarantee 6.
