//! Runs [`sapwood_fuzz::state_diff`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = sapwood_fuzz::state_diff(input));
