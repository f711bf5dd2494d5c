//! The words by which a tool's name says what it does.

/// Verbs that destroy something.
pub const DESTROYS: &str = "clear delete destroy drop erase kill purge remove reset revoke rm \
                        terminate truncate uninstall wipe";
/// Verbs that change something.
pub const CHANGES: &str = "add append approve assign buy cancel close create deploy edit exec execute \
                       forward grant insert install invite merge modify move pay post publish push \
                       put rename reply run save send set share submit transfer update upload write";
/// Verbs that only read.
pub const READS: &str =
    "browse count describe download fetch find get list lookup read search show view";

/// Whether `word` is in one of the lists above.
pub fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// The words of `list_files`, `listFiles` or `list-files`, in lower case.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_ascii_lowercase() && letter.is_ascii_uppercase()).then_some(' '));
        spaced.push(letter.to_ascii_lowercase());
    }
    let words = spaced.split(|c: char| !c.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}
