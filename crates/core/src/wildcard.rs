//! Patterns for names and plain values, in which `*` stands for any run of characters.

/// A pattern in which `*` matches any run of characters, and everything else matches itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wildcard(String);

impl Wildcard {
    /// Every string is a valid pattern.
    pub fn new(pattern: impl Into<String>) -> Self {
        Self(pattern.into())
    }

    /// Whether the whole of `text` matches.
    pub fn matches(&self, text: &str) -> bool {
        let Some((first, rest)) = self.0.split_once('*') else {
            return self.0 == text;
        };
        let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
        let Some(inner) = text.strip_prefix(first).and_then(|text| text.strip_suffix(last)) else {
            return false;
        };
        middle.split('*').try_fold(inner, |text, part| Some(text.split_once(part)?.1)).is_some()
    }

    /// Whether some text matches both patterns.
    pub fn overlaps(&self, other: &Self) -> bool {
        fn ends(pattern: &str) -> Option<(&str, &str)> {
            Some((pattern.split_once('*')?.0, pattern.rsplit_once('*')?.1))
        }
        match (ends(&self.0), ends(&other.0)) {
            (_, None) => self.matches(&other.0),
            (None, _) => other.matches(&self.0),
            // Whatever lies between the stars of one fits into a star of the other.
            (Some((start, end)), Some((their_start, their_end))) => {
                (start.starts_with(their_start) || their_start.starts_with(start))
                    && (end.ends_with(their_end) || their_end.ends_with(end))
            }
        }
    }

    /// Whether the pattern names one thing outright.
    pub fn is_literal(&self) -> bool {
        !self.0.contains('*')
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_match_any_run_and_the_ends_are_anchored() {
        for (pattern, text, expected) in [
            ("fs.*", "fs.read", true),
            ("fs.*", "nfs.read", false),
            ("*", "", true),
            ("a*a", "a", false),
            ("a*b*c", "a-b-c", true),
            ("a*b*c", "a-c", false),
            ("a**c", "abc", true),
            ("exact", "exactly", false),
        ] {
            assert_eq!(Wildcard::new(pattern).matches(text), expected, "{pattern} on {text}");
        }
    }
}
