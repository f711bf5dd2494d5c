//! Personal numbers, known by their length, their first digits and their check digits.
//!
//! One in ten other numbers with the length and the first digits of a card passes its check, as does
//! one in eleven with the ten digits of a national id. That is why a policy has to ask for these.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use super::run_end;

/// The countries that have IBANs, each with the length of its own (ISO 13616).
const IBAN_LENGTHS: &str = "AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 \
    CY28 CZ24 DE22 DJ27 DK18 DO28 DZ26 EE20 EG29 ES24 FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 \
    GT28 HN28 HR21 HU28 IE22 IL23 IQ23 IR26 IS26 IT27 JO30 KW30 KZ20 LB28 LC32 LI21 LT20 LU20 LV21 \
    LY25 MA28 MC27 MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28 NL18 NO15 OM23 PK24 PL28 PS29 PT25 QA29 \
    RO24 RS22 RU33 SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25 SV28 TL23 TN24 TR26 UA29 VA22 VG24 \
    XK20 YE30";

/// The lengths of the groups of digits in which numbers are written.
const CARD_GROUPS: &[&[usize]] =
    &[&[4, 4, 4, 4, 3], &[4, 4, 4, 4], &[4, 6, 5], &[4, 6, 4], &[13], &[14], &[15], &[16], &[19]];
const NATIONAL_ID_GROUPS: &[&[usize]] = &[&[3, 6, 1], &[10]];
/// An Iranian IBAN is often given without its country.
const SHEBA_GROUPS: &[&[usize]] = &[&[2, 4, 4, 4, 4, 4, 2], &[24]];
/// Words that show a text to be about national ids.
const NATIONAL_ID_WORDS: [&str; 6] = ["ملی", "ملي", "وطن", "national", "melli", "meli"];

/// A kind of personal number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PersonalNumber {
    /// A payment card's number, Iran's Shetab cards included.
    Card,
    /// An international bank account number, Iran's Sheba included.
    Iban,
    /// An Iranian national id.
    IranNationalId,
}

impl PersonalNumber {
    /// The kind that its placeholder names.
    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::Card => "card",
            Self::Iban => "iban",
            Self::IranNationalId => "iran-national-id",
        }
    }

    /// Where such numbers are in `text`, which stands under `key`. Only ASCII digits are read.
    pub(super) fn find(self, key: &str, text: &str) -> Vec<Range<usize>> {
        let bytes = text.as_bytes();
        let starts_word = |at: &usize| {
            bytes[*at].is_ascii_alphanumeric()
                && (*at == 0 || !bytes[at - 1].is_ascii_alphanumeric())
        };
        let is_about_ids = self == Self::IranNationalId && [key, text].into_iter().any(names_ids);
        let end_of_number = |start: usize| match self {
            Self::Card => number(text, start, CARD_GROUPS, is_card),
            Self::Iban => iban(text, start).or_else(|| {
                number(text, start, SHEBA_GROUPS, |digits| is_iban(&[b"IR", digits].concat()))
            }),
            Self::IranNationalId => number(text, start, NATIONAL_ID_GROUPS, |digits| {
                // Logs are full of Unix times, which start so from 2020 to 2030.
                let may_be_time =
                    matches!(digits, [b'1', b'6'..=b'8', ..]) && bytes[start + 3].is_ascii_digit();
                is_national_id(digits) && (is_about_ids || !may_be_time)
            }),
        };
        (0..bytes.len()).filter(starts_word).filter_map(|at| Some(at..end_of_number(at)?)).collect()
    }
}

fn names_ids(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    NATIONAL_ID_WORDS.iter().any(|word| text.contains(word))
}

/// Where the number ends that starts at `start`, has one of the `layouts`, and whose digits are `valid`.
fn number(
    text: &str,
    start: usize,
    layouts: &[&[usize]],
    valid: impl Fn(&[u8]) -> bool,
) -> Option<usize> {
    let bytes = text.as_bytes();
    let first = run_end(text, start, 32, |b| b.is_ascii_digit()) - start;
    // The digits after a decimal point are no number of their own.
    (!matches!(bytes[..start], [.., b'0'..=b'9', b'.'])).then_some(())?;
    layouts.iter().filter(|groups| groups[0] == first).find_map(|groups| {
        let (mut digits, mut at) = (Vec::new(), start);
        for length in *groups {
            let from = if at == start { at } else { run_end(text, at, 3, is_gap) };
            at = run_end(text, from, length + 1, |b| b.is_ascii_digit());
            (at - from == *length).then_some(())?;
            digits.extend(&bytes[from..at]);
        }
        let goes_on = matches!(bytes[at..], [b'.', b'0'..=b'9', ..])
            || bytes.get(at).is_some_and(u8::is_ascii_alphanumeric);
        (!goes_on && valid(&digits)).then_some(at)
    })
}

fn is_gap(b: u8) -> bool {
    b == b' ' || b == b'-'
}

/// Where the IBAN ends that starts at `start`.
fn iban(text: &str, start: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let country =
        bytes.get(start..start + 2).filter(|it| it.iter().all(u8::is_ascii_alphabetic))?;
    bytes.get(run_end(text, start + 2, 1, is_gap)).filter(|b| b.is_ascii_digit())?;
    let is_its = |entry: &&str| entry.as_bytes()[..2].eq_ignore_ascii_case(country);
    let length: usize = IBAN_LENGTHS.split(' ').find(is_its)?[2..].parse().ok()?;
    let (mut characters, mut at) = (Vec::new(), start);
    while characters.len() < length {
        at = run_end(text, at, 1, is_gap);
        characters.push(*bytes.get(at).filter(|b| b.is_ascii_alphanumeric())?);
        at += 1;
    }
    (!bytes.get(at).is_some_and(u8::is_ascii_alphanumeric) && is_iban(&characters)).then_some(at)
}

/// ISO 7064's MOD 97-10.
fn is_iban(characters: &[u8]) -> bool {
    let (head, account) = characters.split_at(4);
    let values = account.iter().chain(head).filter_map(|b| char::from(*b).to_digit(36));
    let rest =
        values.fold(0, |rest, value| (rest * if value < 10 { 10 } else { 100 } + value) % 97);
    head[2..].iter().all(u8::is_ascii_digit) && rest == 1
}

/// Luhn's check, for a number that starts as those of some card network do.
fn is_card(digits: &[u8]) -> bool {
    let is_issued = matches!(
        (digits.len(), digits),
        (13 | 16 | 19, [b'4', ..])
            | (14, [b'3', b'0' | b'6' | b'8' | b'9', ..])
            | (15, [b'3', b'4' | b'7', ..])
            | (16, [b'2', b'2'..=b'7', ..] | [b'3', b'5', ..] | [b'5' | b'9', ..])
            | (16 | 19, [b'6', ..])
    );
    let weighed = digits.iter().rev().enumerate().map(|(place, digit)| {
        let value = u32::from(digit - b'0') << (place % 2);
        value / 10 + value % 10
    });
    is_issued && weighed.sum::<u32>().is_multiple_of(10)
}

/// The last digit follows from the others' sum, weighed from 10 down to 2, modulo 11.
fn is_national_id(digits: &[u8]) -> bool {
    let values = || digits.iter().map(|digit| u32::from(digit - b'0'));
    let rest = values().zip((2..=10).rev()).map(|(value, weight)| value * weight).sum::<u32>() % 11;
    let check = if rest < 2 { rest } else { 11 - rest };
    values().next_back() == Some(check) && digits.iter().any(|digit| *digit != digits[0])
}
