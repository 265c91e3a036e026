//! Runs [`sapwood_fuzz::cursor`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sapwood_fuzz::cursor(input);
});
