//! The check is in the library, where it can see what the proxy keeps to itself.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| parchin_fuzz::request::check(text));
