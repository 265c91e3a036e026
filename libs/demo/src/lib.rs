//! A seeded chain of real EVM blocks, with reorgs.
