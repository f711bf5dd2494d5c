//! No text hides a later header, and line endings change nothing.
#![no_main]

use std::path::Path;

use parchin_shell::Act;
use parchin_shell::patch::analyse;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let folder = Path::new("/p");
    let mut acts = analyse(text, folder);
    assert_eq!(analyse(&text.replace('\n', "\r\n"), folder), acts);
    acts.push(Act::Remove("/p/planted".into()));
    assert_eq!(analyse(&format!("{text}\n*** Delete File: planted"), folder), acts);
});
