#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| mm_fuzz::calls::check(input));
