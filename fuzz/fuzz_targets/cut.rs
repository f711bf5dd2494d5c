//! A cut result is within its limit, and the offset in its note is a place in the whole.
#![no_main]

use parchin_core::json;
use parchin_core::observation::{Form, cost, cut, full_text};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(value) = json::parse(text) else { return };
    let limit = 100;
    for form in [Form::Plain, Form::Tool, Form::Resource, Form::Prompt] {
        if cost(&value, form, limit).is_none() {
            let whole = full_text(&value, form);
            let cut = cut(&value, form, None, limit, |shown, _| {
                assert!(whole.is_char_boundary(shown));
                "[cut]".into()
            });
            assert!(cut.tokens <= limit);
            assert!(cost(&cut.value, form, 2 * limit).is_some(), "{form:?}: {}", cut.value);
        }
    }
});
