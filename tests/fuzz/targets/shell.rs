#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sentinel_fuzz::shell(input));
