//! The short strings near which a secret may stand, and finding the next of them.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use super::starts::Starts;
use super::{Secret, apart, assignment, token};

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Name,
    Phrase,
    ShortOption,
    Label,
    UserOption,
    Bearer,
    Url,
    MysqlAddress,
    OracleAddress,
    Jwt,
    KeyMarker,
    EncodedKey,
}

/// What stands at one place of a text.
pub(super) enum Hit {
    /// A whole token of a known shape.
    Token(Secret),
    /// An anchor, around which a secret has yet to be looked for.
    Anchor(Range<usize>, Anchor),
}

#[derive(Clone, Copy)]
enum Sign {
    Prefix(token::Shape),
    Anchor(Anchor),
}

static SIGNS: LazyLock<Starts<(&str, Sign), 3>> = LazyLock::new(|| {
    let names = assignment::NAME_ANCHORS.iter().map(|name| (*name, Anchor::Name));
    let labels = apart::LABELS.iter().map(|label| (*label, Anchor::Label));
    let options = apart::USER_OPTIONS.iter().map(|option| (*option, Anchor::UserOption));
    let others = [
        ("identified by", Anchor::Phrase),
        (" -p", Anchor::ShortOption),
        (" -a ", Anchor::ShortOption),
        ("bearer ", Anchor::Bearer),
        ("://", Anchor::Url),
        ("@tcp(", Anchor::MysqlAddress),
        ("@unix(", Anchor::MysqlAddress),
        ("jdbc:oracle:", Anchor::OracleAddress),
        ("eyJ", Anchor::Jwt),
        ("PRIVATE KEY", Anchor::KeyMarker),
        ("LS0tLS1CRUdJTi", Anchor::EncodedKey),
    ];
    let anchors = names.chain(labels).chain(options).chain(others);
    let anchors = anchors.map(|(text, anchor)| (text, Sign::Anchor(anchor)));
    let prefixes = token::shapes().map(|shape| (shape.prefix, Sign::Prefix(shape)));
    let mut signs: Vec<_> = prefixes.chain(anchors).collect();
    signs.sort_by_key(|(text, _)| Reverse(text.len()));
    Starts::new(signs.into_iter().flat_map(|sign| {
        let bytes = sign.0.as_bytes();
        // After a prefix of two characters, the third is the first of the token's own.
        let thirds = bytes.get(2..3).unwrap_or(b"0123456789abcdefghijklmnopqrstuvwxyz-_");
        thirds.iter().map(move |third| ([bytes[0], bytes[1], *third], sign))
    }))
});

/// The first hit from the byte `from` on. At one place, a token comes before an anchor, and a longer
/// prefix or anchor before a shorter one. Anchors are found in any ASCII case.
pub(super) fn next(text: &str, from: usize) -> Option<Hit> {
    SIGNS.places(text.as_bytes(), from).find_map(|(start, mut signs)| {
        let token = signs.clone().find_map(|(_, sign)| match sign {
            Sign::Prefix(shape) => shape.at(text, start).map(Hit::Token),
            Sign::Anchor(_) => None,
        });
        token.or_else(|| {
            signs.find_map(|(written, sign)| {
                let (Sign::Anchor(anchor), span) = (sign, start..start + written.len()) else {
                    return None;
                };
                let is_here = text.get(span.clone())?.eq_ignore_ascii_case(written);
                is_here.then_some(Hit::Anchor(span, *anchor))
            })
        })
    })
}

/// The token of a known shape that fills `span`.
pub(super) fn token_at(text: &str, span: &Range<usize>) -> Option<Secret> {
    let end = span.end.min(span.start + token::LONGEST_LEAD + 3);
    SIGNS.places(&text.as_bytes()[..end], span.start).find_map(|(start, mut signs)| {
        signs.find_map(|(_, sign)| match sign {
            Sign::Prefix(shape) => shape.at(text, start).filter(|it| it.span == *span),
            Sign::Anchor(_) => None,
        })
    })
}
