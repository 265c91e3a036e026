//! Runs [`sapwood_fuzz::request`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sapwood_fuzz::request(input);
});
