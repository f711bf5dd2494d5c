//! The check is in the library, where it can see what the proxy keeps to itself.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| parchin_fuzz::event_streams::check(bytes));
