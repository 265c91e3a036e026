//! Runs [`sapwood_fuzz::state_diff`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sapwood_fuzz::state_diff(input);
});
