//! W3C trace context: the `traceparent` that joins our spans to a caller's.

use std::fmt;
use std::str::FromStr;

/// A trace, and the span in it that caused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    /// The trace's id, which is never zero.
    pub trace: u128,
    /// The span's id, which is never zero.
    pub span: u64,
    /// The trace flags, of which the lowest bit says "sampled".
    pub flags: u8,
}

/// Text that is not a `traceparent`. The specification says to ignore it.
#[derive(Debug, thiserror::Error)]
#[error("that is not a W3C traceparent")]
pub struct BadTraceParent;

impl FromStr for TraceParent {
    type Err = BadTraceParent;

    fn from_str(text: &str) -> Result<Self, BadTraceParent> {
        let mut fields = text.trim().split('-');
        let mut hex = |digits: usize| {
            let is_hex =
                |field: &&str| field.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
            let field = fields.next().filter(|field| field.len() == digits).filter(is_hex);
            field.and_then(|field| u128::from_str_radix(field, 16).ok()).ok_or(BadTraceParent)
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // Only a later version may have more fields.
        if version == 0xff || trace == 0 || span == 0 || (version == 0 && fields.next().is_some()) {
            return Err(BadTraceParent);
        }
        Ok(Self { trace, span: span as u64, flags: flags as u8 })
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_header_is_read() {
        let good = "00-0123456789abcdef0123456789abcdef-00000000000000a1-01";
        assert_eq!(good.parse::<TraceParent>().unwrap().to_string(), good);
        assert!(format!("01{}-more", &good[2..]).parse::<TraceParent>().is_ok());
        for bad in
            [&good[1..], &good.to_uppercase(), &good.replace("a1", "00"), &format!("{good}-x")]
        {
            assert!(bad.parse::<TraceParent>().is_err(), "{bad}");
        }
    }
}
