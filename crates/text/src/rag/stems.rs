//! Takes the affixes off folded words. It knows no grammar, so it errs both ways.

use super::Language;

const ENGLISH_ENDINGS: [(&str, &str); 9] = [
    ("'s", ""),
    ("s", ""),
    ("es", ""),
    ("ies", "y"),
    ("ed", "e"),
    ("ed", ""),
    ("ied", "y"),
    ("ing", "e"),
    ("ing", ""),
];
const PERSIAN_ENDINGS: &str = "هایتان هایی های ها تان یی ی ه";
const ARABIC_PREFIXES: &str = "وبال ولل وال بال فال کال لل ال وب ول و ف ب ل";
const ARABIC_ENDINGS: &str = "ها هم کم ات ون ین ا ه ک";

/// `word`, and then what it may be without its affixes, for looking it up.
pub(super) fn forms(word: &str, language: Language) -> Vec<String> {
    let mut forms = vec![word.to_owned()];
    match language {
        Language::English => {
            let stems = ENGLISH_ENDINGS.iter().filter_map(|(ending, restored)| {
                Some(format!("{}{restored}", word.strip_suffix(ending).filter(is_long)?))
            });
            forms.extend(stems);
        }
        Language::Persian => forms.extend(without_ending(word, PERSIAN_ENDINGS).map(Into::into)),
        Language::Arabic => {
            // One prefix at a time, so that "والساعة" is tried as "الساعة" before "ساعة".
            let prefixes = ARABIC_PREFIXES.rsplit(' ');
            let bare = prefixes.filter_map(|prefix| {
                word.strip_prefix(prefix).filter(|rest| is_long(rest) || prefix == "و")
            });
            let bare: Vec<&str> = [word].into_iter().chain(bare).collect();
            forms.extend(bare[1..].iter().map(|form| (*form).to_owned()));
            for stem in bare.iter().flat_map(|form| without_ending(form, ARABIC_ENDINGS)) {
                forms.push(stem.to_owned());
                forms.extend(stem.strip_suffix('ت').map(|feminine| format!("{feminine}ه")));
            }
        }
    }
    forms
}

/// What the forms of `word` have in common.
pub(super) fn stem(word: &str, language: Language) -> String {
    match language {
        Language::English => {
            let word = trim_end(trim_end(word, "'s ies ied ing ed es ly s"), "able al e y");
            let mut letters: Vec<char> = word.chars().collect();
            letters.dedup();
            letters.into_iter().take(5).collect()
        }
        Language::Persian => {
            let word = trim_end(trim_start(word, "می"), "هایتان هایشان هایی های ها ترین تر");
            trim_end(trim_end(word, "تان شان یان گان ات ان ین ند ید یی"), "ی ه د")
                .chars()
                .take(5)
                .collect()
        }
        Language::Arabic => root(word),
    }
}

/// Roughly the consonants of an Arabic word's root, which its verb, noun and plural share.
fn root(word: &str) -> String {
    let bare = trim_start(word, "وبال ولل وال بال فال کال لل ال");
    let bare =
        if bare == word { trim_start(trim_start(word, "و"), "سی ست ب ل") } else { bare };
    let bare = trim_end(trim_end(bare, "هما ها هم کم نا"), "ات ون ین ان یه ته تک ه ک ا");
    let consonants: String = bare.chars().filter(|c| !"اوی".contains(*c)).collect();
    let mut root = trim_end(trim_start(&consonants, "مست تست ست مت م ت"), "ت").to_owned();
    if root.chars().count() == 4 && root.chars().nth(1) == Some('ت') {
        root = root.replacen('ت', "", 1);
    }
    if root.chars().count() < 2 { bare.to_owned() } else { root }
}

fn is_long(stem: &&str) -> bool {
    stem.chars().count() >= 3
}

fn without_ending<'a>(word: &'a str, endings: &'a str) -> impl Iterator<Item = &'a str> {
    endings.split(' ').filter_map(move |ending| word.strip_suffix(ending).filter(is_long))
}

fn trim_end<'a>(word: &'a str, endings: &'a str) -> &'a str {
    without_ending(word, endings).next().unwrap_or(word)
}

fn trim_start<'a>(word: &'a str, prefixes: &str) -> &'a str {
    prefixes.split(' ').find_map(|it| word.strip_prefix(it).filter(is_long)).unwrap_or(word)
}
