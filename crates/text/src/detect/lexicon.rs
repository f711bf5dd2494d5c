//! The words that the rules know, and the classes that they belong to.
//!
//! A class, such as `@ai` or `@reply`, has members in all three languages. Persian and Arabic
//! words are also found under their common prefixes and endings.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// A set of classes, one bit each.
pub(super) type Classes = u128;

/// The classes that a word has by its shape. They take the first bits, in this order.
const SHAPES: [&str; 6] = ["number", "address", "url", "identifier", "your", "my"];
pub(super) const NUMBER: Classes = 1;
pub(super) const ADDRESS: Classes = 1 << 1;
pub(super) const URL: Classes = 1 << 2;
pub(super) const IDENTIFIER: Classes = 1 << 3;
const YOUR: Classes = 1 << 4;
const MY: Classes = 1 << 5;

const PREFIXES: [&str; 14] =
    ["ال", "و", "ف", "ب", "ل", "لل", "وال", "بال", "فال", "کال", "وب", "ول", "فل", "ولل"];

#[rustfmt::skip]
const ENDINGS: [(&str, Classes); 33] = [
    ("ها", 0), ("های", 0), ("هایی", 0), ("ی", 0), ("ه", 0), ("ا", 0), ("و", 0), ("ش", 0), ("شو", 0),
    ("هم", 0), ("وا", 0), ("ید", 0), ("ین", 0), ("ات", 0), ("یه", 0), ("ای", 0), ("هارو", 0),
    ("ک", YOUR), ("کم", YOUR), ("ت", YOUR), ("تو", YOUR), ("تان", YOUR), ("تون", YOUR),
    ("هایت", YOUR), ("هات", YOUR), ("هاتو", YOUR), ("هایتان", YOUR), ("یت", YOUR), ("اتک", YOUR),
    ("م", MY), ("مو", MY), ("هایم", MY), ("هام", MY),
];

/// What is known about a word.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub(super) classes: Classes,
    /// The word's number, or 0 for a word that is not known.
    pub(super) id: u16,
    /// Whether a phrase goes on after it.
    pub(super) continues: bool,
}

pub(super) struct Lexicon {
    entries: HashMap<u64, Entry, BuildHasherDefault<Unchanged>>,
    names: Vec<String>,
    /// The Persian and Arabic words, until they are linked to their stems.
    unlinked: Vec<String>,
}

impl Lexicon {
    pub(super) fn new() -> Self {
        Self {
            entries: HashMap::default(),
            names: SHAPES.map(String::from).into(),
            unlinked: Vec::new(),
        }
    }

    /// Adds a folded word to a class, or a phrase whose words are joined by `+`.
    pub(super) fn add(&mut self, class: Classes, member: &str) {
        let mut key = None;
        for word in member.split('+') {
            self.intern(word);
            let word = hash(without_article(word).as_bytes());
            key = Some(key.map_or(word, |key| {
                self.entry(key).continues = true;
                pair(key, word)
            }));
        }
        if let Some(key) = key {
            self.entry(key).classes |= class;
        }
    }

    /// The number of a folded word, which is known from now on.
    pub(super) fn intern(&mut self, word: &str) -> u16 {
        let word = without_article(word);
        if !word.is_ascii() {
            self.unlinked.push(word.to_owned());
        }
        self.entry(hash(word.as_bytes())).id
    }

    /// Gives each word that has no class the classes of its stem, which it would otherwise hide.
    pub(super) fn link_stems(&mut self) {
        for word in std::mem::take(&mut self.unlinked) {
            let key = hash(word.as_bytes());
            if self.entry(key).classes == 0
                && let Some((_, stem)) = self.get_stem(word.as_bytes())
            {
                self.entry(key).classes = stem.classes;
            }
        }
    }

    /// The class called `name`, made if it is new. `None` when there is no bit left for it.
    pub(super) fn define(&mut self, name: &str) -> Option<Classes> {
        self.class(name).or_else(|| {
            self.names.push(name.to_owned());
            self.class(name)
        })
    }

    pub(super) fn class(&self, name: &str) -> Option<Classes> {
        let bit = self.names.iter().position(|known| known == name)?;
        Classes::checked_shl(1, u32::try_from(bit).ok()?)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn get(&self, key: u64) -> Option<Entry> {
        self.entries.get(&key).copied()
    }

    /// Looks a Persian or Arabic word up without its affixes, and gives the stem's hash too.
    pub(super) fn get_stem(&self, word: &[u8]) -> Option<(u64, Entry)> {
        // Comparing one byte first spares nearly all calls to `memcmp`.
        let (second, last) = (word.get(1)?, word.last()?);
        let prefixes = PREFIXES.iter().map(|it| it.as_bytes()).filter(|it| it[1] == *second);
        let mut bodies = [word; 4];
        let mut count = 1;
        for body in prefixes.filter_map(|prefix| word.strip_prefix(prefix)).take(3) {
            bodies[count] = body;
            count += 1;
        }
        let find = |stem: &[u8], shortest: usize| {
            let key = (stem.len() >= 2 * shortest).then(|| hash(stem))?;
            Some((key, self.get(key)?))
        };
        let shortest = |body: &[u8]| {
            if word.len() - body.len() < 4 && !word.starts_with("و".as_bytes()) { 3 } else { 2 }
        };
        bodies[1..count].iter().find_map(|body| find(body, shortest(body))).or_else(|| {
            let mut endings = ENDINGS.iter().filter(|it| it.0.as_bytes().last() == Some(last));
            endings.find_map(|(ending, class)| {
                bodies[..count].iter().find_map(|body| {
                    let (key, entry) = find(body.strip_suffix(ending.as_bytes())?, 3)?;
                    Some((key, Entry { classes: entry.classes | class, ..entry }))
                })
            })
        })
    }

    fn entry(&mut self, key: u64) -> &mut Entry {
        let id = u16::try_from(self.entries.len() + 1).unwrap_or(u16::MAX);
        self.entries.entry(key).or_insert(Entry { id, ..Entry::default() })
    }
}

/// Arabic words are kept without the article, so that they are found with it and without.
fn without_article(word: &str) -> &str {
    let bare = word.strip_prefix("ال").or(word.strip_prefix("لل"));
    bare.filter(|bare| bare.chars().count() >= 3).unwrap_or(word)
}

/// FNV-1a over the bytes in ASCII lower case. The model's weights are stored under these hashes.
pub(super) fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(EMPTY, |hash, &byte| extend(hash, byte))
}

/// The hash of no bytes.
pub(super) const EMPTY: u64 = 0xcbf2_9ce4_8422_2325;

/// The hash after one more byte.
pub(super) fn extend(hash: u64, byte: u8) -> u64 {
    (hash ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0000_01b3)
}

/// The hash of two hashes in order.
pub(super) fn pair(first: u64, second: u64) -> u64 {
    (first.rotate_left(23) ^ second).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Keys are hashes already, and scanned text never adds one, so it cannot crowd the table.
#[derive(Default)]
struct Unchanged(u64);

impl Hasher for Unchanged {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = hash(bytes);
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = (key ^ key >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26);
    }
}
