//! Runs [`sapwood_fuzz::record`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sapwood_fuzz::record(input);
});
