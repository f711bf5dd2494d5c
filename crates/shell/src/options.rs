//! Splitting a program's arguments into options and operands, as `getopt` does.

use crate::word::Word;

/// A command's arguments.
#[derive(Default)]
pub(crate) struct Options<'a> {
    /// Each is spelled `-x` or `--name`.
    pub flags: Vec<(String, Option<&'a str>)>,
    pub operands: Vec<&'a Word>,
}

/// Whether `name` is one of the words of `list`.
pub(crate) fn among(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == name)
}

/// The text of all `words`, if each is known.
pub(crate) fn texts(words: &[Word]) -> Option<Vec<&str>> {
    words.iter().map(Word::known).collect()
}

impl<'a> Options<'a> {
    /// `valued` lists the options that take a value. `None` if a word is not known.
    pub fn parse(words: &'a [Word], valued: &str) -> Option<Self> {
        words.iter().try_for_each(|word| word.known().map(drop))?;
        Some(Self::guess(words, valued))
    }

    /// Like [`Self::parse`], but takes a word that is not known for an operand, or for a value that
    /// is left out. Such a word could be any option, so no proof may rest on the result.
    pub fn guess(words: &'a [Word], valued: &str) -> Self {
        let (mut options, mut words) = (Self::default(), words.iter());
        while let Some(word) = words.next() {
            let text = word.text.as_str();
            if word.known().is_none() {
                options.operands.push(word);
            } else if text == "--" {
                options.operands.extend(words.by_ref());
            } else if text.starts_with("--") {
                let (name, value) =
                    text.split_once('=').map_or((text, None), |it| (it.0, Some(it.1)));
                let next =
                    || among(valued, name).then(|| words.next()).flatten().and_then(Word::known);
                options.flags.push((name.into(), value.or_else(next)));
            } else if text.len() > 1 && text.starts_with('-') {
                for (at, letter) in text.char_indices().skip(1) {
                    let (name, rest) = (format!("-{letter}"), &text[at + letter.len_utf8()..]);
                    if among(valued, &name) {
                        let attached = Some(rest).filter(|rest| !rest.is_empty());
                        options.flags.push((name, attached.or_else(|| words.next()?.known())));
                        break;
                    }
                    options.flags.push((name, None));
                }
            } else {
                options.operands.push(word);
            }
        }
        options
    }

    /// Whether any of `names` is given, or a long one is abbreviated, as GNU programs allow.
    pub fn has(&self, names: &str) -> bool {
        let means =
            |flag: &str, name: &str| name == flag || (flag.len() > 2 && name.starts_with(flag));
        self.flags
            .iter()
            .any(|(flag, _)| names.split_ascii_whitespace().any(|name| means(flag, name)))
    }

    /// Whether any of `names` is given, spelled in full.
    pub fn names(&self, names: &str) -> bool {
        self.flags.iter().any(|(flag, _)| among(names, flag))
    }

    /// Whether every option is in one of `lists`, spelled in full, or is a digit.
    pub fn only(&self, lists: &[&str]) -> bool {
        let is_digit = |flag: &str| flag[1..].bytes().all(|byte| byte.is_ascii_digit());
        self.flags.iter().all(|(flag, _)| is_digit(flag) || lists.iter().any(|it| among(it, flag)))
    }

    /// The values of the options `names`, in order.
    pub fn values(&self, names: &str) -> Vec<&'a str> {
        self.flags.iter().filter(|(flag, _)| among(names, flag)).filter_map(|flag| flag.1).collect()
    }

    /// The text of operand number `index`, or nothing.
    pub fn operand(&self, index: usize) -> &'a str {
        self.operands.get(index).map_or("", |word| &word.text)
    }
}
