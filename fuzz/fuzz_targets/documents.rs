//! No parser panics, every input gets an answer, and every character of a text has a place.
#![no_main]

use parchin_scan::Encoding;
use parchin_scan::document::{self, Piece, Problem};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let utf8 = Encoding::for_label(b"utf-8").unwrap();
    for name in ["file", "file.html", "file.eml"] {
        let mut pieces = Vec::new();
        document::read(name, bytes, utf8, &mut |piece| pieces.push(piece));
        assert!(!pieces.is_empty());
        for piece in pieces {
            assert!(!matches!(piece, Piece::Unread { problem: Problem::Panicked, .. }));
            let Piece::Text(text) = piece else { continue };
            for (origin, _) in text.origins(text.content().char_indices().map(|(at, _)| at)) {
                assert!(origin.line > 0 && origin.column > 0);
                text.describe(origin);
            }
        }
    }
});
