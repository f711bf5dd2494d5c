//! A cut result is within its limit, and the offset in its note is a place in the whole.
#![no_main]

use parchin_core::json;
use parchin_core::observation::{Form, Genre, cost, cut};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(value) = json::parse(text) else { return };
    let limit = 100;
    let forms = [Form::Plain, Form::Tool, Form::Resource, Form::Prompt];
    for kind @ (form, _) in
        forms.into_iter().flat_map(|it| [(it, Genre::Log), (it, Genre::Document)])
    {
        if cost(&value, form, limit).is_none() {
            let cut = cut(&value, kind, None, limit, |kept| {
                assert!(kept.whole.is_char_boundary(kept.bytes));
                "[cut]".into()
            });
            assert!(cut.tokens <= limit);
            assert!(cost(&cut.value, form, 2 * limit).is_some(), "{form:?}: {}", cut.value);
        }
    }
});
