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
