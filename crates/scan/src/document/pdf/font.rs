//! Which letters a font's codes stand for, and how wide they are (ISO 32000-1, 9.6 to 9.10).

use std::collections::BTreeMap;

use lopdf::{Dictionary, Document, Encoding, Object};

use super::{dictionary, get, number};

/// A map of all 65,536 codes is under 1 MB.
const MAX_UNICODE_MAP: usize = 4 << 20;

pub struct Font<'a> {
    /// `None` if the font does not say.
    encoding: Option<Encoding<'a>>,
    pub code_length: usize,
    /// The last code and the width of each range, by its first code. Widths are in font sizes.
    widths: BTreeMap<u32, (u32, f64)>,
    /// `None` for a standard font, whose widths every viewer is expected to know.
    default_width: Option<f64>,
    is_times: bool,
}

impl<'a> Font<'a> {
    pub fn new(pdf: &'a Document, font: &'a Dictionary) -> Self {
        let name = |key| get(pdf, font, key).and_then(|it| it.as_name().ok()).unwrap_or_default();
        let array = |of, key| get(pdf, of, key).and_then(|it| it.as_array().ok());
        let is_composite = name("Subtype") == b"Type0";
        // lopdf falls back on a Latin encoding, which makes nonsense of two-byte codes.
        let encoding = font.get_font_encoding_with_limit(pdf, MAX_UNICODE_MAP).ok();
        let encoding =
            encoding.filter(|it| !(is_composite && matches!(it, Encoding::OneByteEncoding(_))));

        let mut widths = BTreeMap::new();
        let mut list = |first: f64, list: &[Object], scale: f64| {
            for (code, width) in (first as u32..=0xffff).zip(list) {
                widths.insert(code, (code, number(pdf, width).unwrap_or(0.0) * scale));
            }
        };
        let mut ranges = Vec::new();
        let default_width = if is_composite {
            let inner = array(font, "DescendantFonts").and_then(|it| it.first());
            let inner = inner.and_then(|it| pdf.dereference(it).ok()?.1.as_dict().ok());
            let inner = inner.unwrap_or(font);
            let mut items = array(inner, "W").into_iter().flatten();
            while let (Some(first), Some(next)) = (items.next(), items.next()) {
                let first = number(pdf, first).unwrap_or(0.0);
                match pdf.dereference(next) {
                    Ok((_, Object::Array(items))) => list(first, items, 0.001),
                    _ => {
                        let last = number(pdf, next).unwrap_or(first);
                        let width = items.next().and_then(|it| number(pdf, it)).unwrap_or(0.0);
                        ranges.push((first as u32, (last as u32, width * 0.001)));
                    }
                }
            }
            Some(get(pdf, inner, "DW").and_then(|it| number(pdf, it)).unwrap_or(1000.0) * 0.001)
        } else if let Some(items) = array(font, "Widths") {
            let scale = array(font, "FontMatrix").and_then(|it| number(pdf, it.first()?));
            let first = get(pdf, font, "FirstChar").and_then(|it| number(pdf, it));
            list(first.unwrap_or(0.0), items, scale.unwrap_or(0.001));
            let missing = dictionary(pdf, font, "FontDescriptor")
                .and_then(|it| number(pdf, get(pdf, it, "MissingWidth")?));
            Some(missing.unwrap_or(0.0) * 0.001)
        } else {
            name("BaseFont").starts_with(b"Courier").then_some(0.6)
        };
        widths.extend(ranges);
        let is_times = name("BaseFont").starts_with(b"Times");
        Font {
            encoding,
            code_length: 1 + usize::from(is_composite),
            widths,
            default_width,
            is_times,
        }
    }

    /// Roughly how many bytes its tables unpacked to. Many fonts can share one large table.
    pub fn size(&self) -> usize {
        let codes: usize = match &self.encoding {
            Some(Encoding::UnicodeMapEncoding(map)) => {
                let ranges = map.bf_ranges.iter().flat_map(|ranges| ranges.iter());
                ranges
                    .map(|(range, _)| (range.end() - range.start()).min(0xffff) as usize + 1)
                    .sum()
            }
            _ => 0,
        };
        (codes + self.widths.len()) * 16
    }

    /// The text of one code, if it is known.
    pub fn text(&self, code: &[u8]) -> Option<String> {
        let text = self.encoding.as_ref()?.bytes_to_string(code).ok()?;
        let is_unknown = |c| matches!(c, '\0' | '\u{e000}'..='\u{f8ff}' | '\u{fffd}');
        (!text.is_empty() && !text.contains(is_unknown)).then_some(text)
    }

    pub fn width(&self, code: &[u8]) -> f64 {
        let code = code.iter().fold(0, |code, byte| code << 8 | u32::from(*byte));
        match self.widths.range(..=code).next_back() {
            Some((_, (last, width))) if code <= *last => *width,
            _ => self.default_width.unwrap_or_else(|| self.estimate_width(code as u8)),
        }
    }

    /// Close enough to tell a space between words from none.
    fn estimate_width(&self, letter: u8) -> f64 {
        let (sans, times) = match letter {
            b'i' | b'j' | b'l' | b'\'' => (0.22, 0.28),
            b' ' | b'.' | b',' | b':' | b';' | b'!' | b'/' | b't' => (0.28, 0.26),
            b'f' | b'I' => (0.28, 0.33),
            b'r' | b'-' | b'(' | b')' => (0.33, 0.33),
            b's' | b'J' => (0.5, 0.39),
            b'c' | b'z' => (0.5, 0.44),
            b'k' | b'v' | b'x' | b'y' => (0.5, 0.5),
            b'a' | b'e' => (0.56, 0.44),
            b'm' | b'M' | b'W' => (0.85, 0.8),
            b'w' | b'A'..=b'Z' => (0.7, 0.68),
            _ => (0.56, 0.5),
        };
        if self.is_times { times } else { sans }
    }
}
