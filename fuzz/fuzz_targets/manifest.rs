//! Runs [`sapwood_fuzz::manifest`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sapwood_fuzz::manifest(input);
});
