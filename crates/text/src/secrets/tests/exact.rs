//! Known values and personal numbers.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use proptest::prelude::*;

use super::super::PersonalNumber::{Card, Iban, IranNationalId};
use super::super::{KnownValues, Placeholder, Redactor};

const VALUE: &str = "Tulip \"7\"/q>?&é";

fn knowing(values: &[&str]) -> Redactor {
    let known = KnownValues::new(values.iter().map(|value| (*value).to_owned()));
    Redactor { known: known.into(), personal: vec![Card, Iban, IranNationalId] }
}

#[test]
fn a_known_value_goes_in_every_simple_encoding() {
    let hex: String = VALUE.bytes().map(|b| format!("{b:02x}")).collect();
    for written in [
        VALUE.to_owned(),
        VALUE.replace('7', "\x1b[31m7\u{200f}"),
        r#"Tulip \"7\"\/q\u003e?\u0026\u00e9"#.into(),
        "Tulip &quot;7&quot;/q&gt;?&amp;é".into(),
        "Tulip%20%227%22%2Fq%3E%3F%26%C3%A9".into(),
        "Tulip+%227%22%2Fq%3E%3F%26%C3%A9".into(),
        VALUE.chars().rev().collect(),
        hex.to_uppercase(),
        hex,
        STANDARD.encode(VALUE),
        STANDARD.encode(format!("a{VALUE}\n")),
        URL_SAFE_NO_PAD.encode(format!("ab{VALUE}")),
    ] {
        assert_eq!(
            knowing(&[VALUE]).redact(&format!("+ {written} .")),
            "+ [parchin:redacted secret] ."
        );
    }
}

#[test]
fn a_known_value_goes_from_a_wrapped_encoding_of_its_file() {
    for before in 30..60 {
        let encoded = STANDARD.encode(format!("{}={VALUE}\nPORT=1\n", "A".repeat(before)));
        let (first, second) = encoded.split_at(encoded.len().min(76));
        let wrapped = format!("{first}\r\n{second}");
        assert!(knowing(&[VALUE]).redact(&wrapped).contains("redacted"), "{before}");
    }
}

#[test]
fn a_short_value_is_not_found_inside_a_word() {
    let redactor = knowing(&["837492", "abc"]);
    assert_eq!(redactor.redact("abc 18374920 a837492"), "abc 18374920 a837492");
    assert_eq!(redactor.redact("pin_837492."), "pin_[parchin:redacted secret].");
    assert!(redactor.hides_number("n", 837_492) && !redactor.hides_number("n", 837_493));
}

#[test]
fn personal_numbers_go_by_their_check_digits_in_any_digits() {
    let in_digits_from = |zero: char, text: &str| -> String {
        let digit = |c: char| char::from_u32(zero as u32 + c.to_digit(10)?);
        text.chars().map(|c| digit(c).unwrap_or(c)).collect()
    };
    for (number, kind) in [
        ("4111111111111111", "card"),
        ("6037-9912-3456-7893", "card"),
        ("5555\u{a0}5555\u{a0}5555\u{a0}4444", "card"),
        ("3782 822463 10005", "card"),
        ("GB82 WEST 1234 5698 7654 32", "iban"),
        ("de89370400440532013000", "iban"),
        ("IR06 2960 0000 0010 0324 2000 01", "iban"),
        ("062960000000100324200001", "iban"),
        ("0499370899", "iran-national-id"),
        ("049-937089-9", "iran-national-id"),
    ] {
        let (head, last) = number.split_at(number.len() - 1);
        let mistyped = format!("{head}{}", (last.parse::<u8>().unwrap() + 1) % 10);
        for zero in ['0', '۰', '٠'] {
            let place =
                |number: &str| format!("شماره:\u{200f}{} 12 است.", in_digits_from(zero, number));
            let (text, expected) = (place(number), place(&Placeholder(kind).to_string()));
            let redacted = knowing(&[]).redact_field("", &text);
            assert_eq!((&*redacted.text, redacted.remembered.len()), (&*expected, 0));
            assert_eq!(knowing(&[]).redact(&place(&mistyped)), place(&mistyped));
            assert_eq!(Redactor::default().redact(&text), text);
        }
    }
}

#[test]
fn other_numbers_pass_though_their_check_digit_fits() {
    for text in [
        "0.4111111111111111",
        "a4111111111111111",
        "1111111111",
        "1800000000000000",
        "at 1800000006",
    ] {
        assert_eq!(knowing(&[]).redact(text), text);
    }
    assert_eq!(
        knowing(&[]).redact("کد ملی 1800000006"),
        "کد ملی [parchin:redacted iran-national-id]"
    );
    assert!(knowing(&[]).hides_number("nationalCode", 1_800_000_006));
    let cards = Redactor { personal: vec![Card], ..Redactor::default() };
    assert_eq!(cards.redact("0499370899"), "0499370899");
}

proptest! {
    #[test]
    fn a_known_value_never_survives(
        before in r"(\PC|[\n\\%&\x1b\[0-9 -]|4111|IR){0,20}",
        after in r"(\PC|[\n\\%&\x1b\[0-9 -]|4111|IR){0,20}",
    ) {
        let text = format!("{before}mK9-tulip-q77{after}");
        prop_assert!(!knowing(&["mK9-tulip-q77"]).redact(&text).contains("tulip"));
    }
}
