//! Brace and file-name expansion, on words whose quoted characters are marked.

use std::path::Path;

use crate::Files;

const MAX_ALTERNATIVES: usize = 256;
const MAX_MATCHES: usize = 5_000;
const MAX_PATTERN_LETTERS: usize = 1_024;

/// A character of a word, and whether it is unquoted.
pub(crate) type Letter = (char, bool);

pub(crate) fn text(letters: &[Letter]) -> String {
    letters.iter().map(|letter| letter.0).collect()
}

/// The words that `{a,b}` lists stand for. `None` for a range, or for too many.
pub(crate) fn braces(word: Vec<Letter>) -> Option<Vec<Vec<Letter>>> {
    if !word.contains(&('{', true)) {
        return Some(vec![word]);
    }
    let (mut ahead, mut done) = (vec![word], Vec::new());
    while let Some(word) = ahead.pop() {
        if word.len() > MAX_PATTERN_LETTERS || ahead.len() + done.len() >= MAX_ALTERNATIVES {
            return None;
        }
        let Some(marks) = list_in(&word)? else {
            done.push(word);
            continue;
        };
        let (before, after) = (&word[..marks[0]], &word[marks[marks.len() - 1] + 1..]);
        let parts = marks.windows(2).rev().map(|pair| &word[pair[0] + 1..pair[1]]);
        ahead.extend(parts.map(|part| [before, part, after].concat()));
    }
    Some(done)
}

/// The places of the braces and commas of the first list. Shells differ on nested and stray braces.
fn list_in(word: &[Letter]) -> Option<Option<Vec<usize>>> {
    let mut marks = Vec::new();
    for (at, letter) in word.iter().enumerate() {
        match letter {
            ('{', true) if marks.is_empty() => marks.push(at),
            ('{', true) => return None,
            ('}', true) if marks.len() > 1 => return Some(Some([marks, vec![at]].concat())),
            ('}', true) if word[at..].contains(&(',', true)) => return None,
            ('}', true) => marks.clear(),
            (',', true) if !marks.is_empty() => marks.push(at),
            ('.', true) if !marks.is_empty() && word[at - 1] == ('.', true) => return None,
            _ => {}
        }
    }
    Some(None)
}

pub(crate) fn is_pattern(word: &[Letter]) -> bool {
    let opens = word.iter().position(|letter| *letter == ('[', true));
    word.iter().any(|letter| matches!(letter, ('*' | '?', true)))
        || opens.is_some_and(|at| word[at..].contains(&(']', true)))
}

/// The names that `pattern` matches from `folder`. `None` if they cannot be told, or are too many.
/// `budget` is how many more names may be looked at.
pub(crate) fn expand(
    pattern: &[Letter],
    folder: &Path,
    files: &dyn Files,
    budget: &mut usize,
) -> Option<Vec<String>> {
    let mut found = vec![String::new()];
    (pattern.len() <= MAX_PATTERN_LETTERS).then_some(())?;
    for (index, part) in pattern.split(|letter| letter.0 == '/').enumerate() {
        found.iter_mut().filter(|_| index > 0).for_each(|path| path.push('/'));
        if !is_pattern(part) {
            found.iter_mut().for_each(|path| path.push_str(&text(part)));
            continue;
        }
        let (items, mut next) = (items(part)?, Vec::new());
        for path in &found {
            let mut names = files.list(&folder.join(path))?;
            *budget = budget.checked_sub(names.len() + 1)?;
            names.retain(|name| (part[0].0 == '.' || !name.starts_with('.')) && fits(&items, name));
            names.sort_unstable();
            next.extend(names.iter().map(|name| format!("{path}{name}")));
        }
        // Bash before 5.2 lets a pattern match the folder itself and its parent.
        let reaches_up = part[0].0 == '.' && (fits(&items, ".") || fits(&items, ".."));
        if next.len() > MAX_MATCHES || reaches_up {
            return None;
        }
        found = next;
    }
    found.retain(|path| files.exists(&folder.join(path)));
    Some(found)
}

enum Item {
    Run,
    /// One character that is in the ranges, or with `true` one that is not.
    One(bool, Vec<(char, char)>),
}

fn items(mut part: &[Letter]) -> Option<Vec<Item>> {
    let mut items = Vec::new();
    while let [letter, rest @ ..] = part {
        part = rest;
        items.push(match letter {
            ('*', true) => Item::Run,
            ('?', true) => Item::One(true, Vec::new()),
            ('[', true) => {
                let end = part.iter().position(|letter| *letter == (']', true))?;
                let class = class(&part[..end])?;
                part = &part[end + 1..];
                class
            }
            (other, _) => Item::One(false, vec![(*other, *other)]),
        });
    }
    Some(items)
}

fn class(inside: &[Letter]) -> Option<Item> {
    let negated = matches!(inside.first()?, ('!', true));
    let (mut rest, mut ranges) = (&inside[usize::from(negated)..], Vec::new());
    while let [(first, _), more @ ..] = rest {
        let (last, more) = match more {
            [('-', true), (last, _), more @ ..] => (last, more),
            _ => (first, more),
        };
        (!"[^".contains(*first)).then_some(())?;
        ranges.push((*first, *last));
        rest = more;
    }
    (!ranges.is_empty()).then_some(Item::One(negated, ranges))
}

fn fits(items: &[Item], name: &str) -> bool {
    let name: Vec<_> = name.chars().collect();
    let (mut item, mut at, mut retry) = (0, 0, None);
    while at < name.len() {
        let holds = |&(first, last): &(char, char)| (first..=last).contains(&name[at]);
        match (items.get(item), retry) {
            (Some(Item::Run), _) => (item, retry) = (item + 1, Some((item + 1, at))),
            (Some(Item::One(negated, ranges)), _) if ranges.iter().any(holds) != *negated => {
                (item, at) = (item + 1, at + 1);
            }
            (_, Some((after, from))) => {
                (item, at, retry) = (after, from + 1, Some((after, from + 1)))
            }
            (_, None) => return false,
        }
    }
    items[item..].iter().all(|item| matches!(item, Item::Run))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bare(text: &str) -> Vec<Letter> {
        text.chars().map(|c| (c, true)).collect()
    }

    #[test]
    fn lists_multiply_and_other_braces_stay() {
        let words = |word| Some(braces(bare(word))?.iter().map(|it| text(it)).collect::<Vec<_>>());
        assert_eq!(words("{a,b}.{c,}").unwrap(), ["a.c", "a.", "b.c", "b."]);
        assert_eq!(words("stash@{0}").unwrap(), ["stash@{0}"]);
        for unsure in [".en{u..w}", "{a,{b,c}}", "{a},b}", &"{a,b}".repeat(20)] {
            assert_eq!(words(unsure), None, "{unsure}");
        }
    }

    #[test]
    fn patterns_match_whole_names() {
        for (pattern, name, expected) in [
            ("*.rs", "a.b.rs", true),
            ("*.rs", "a.rst", false),
            (".e?v", ".env", true),
            (".[a-f]n*", ".env", true),
            (".[!e]nv", ".env", false),
            ("a*b*c", "abcbc", true),
        ] {
            assert_eq!(fits(&items(&bare(pattern)).unwrap(), name), expected, "{pattern}");
        }
    }
}
