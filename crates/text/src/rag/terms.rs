//! The words of a text in a form in which an answer and a passage can be compared.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::language::is_arabic_script;
use crate::normalise::fold;

/// Words that carry no fact, and those with which an answer talks about its sources.
const COMMON: &str = "a about according after all also an and answer any are as at based be been \
    before being both but by can could did do document documents does each for from had has have \
    he her here his how however i if in into is it its may me more most must my no not of on one \
    only or other our passage passages per please provided s said says shall she should so some \
    source sources states such t than that the their them then there these they this those to up \
    us was we were what when where which while who why will with within would yes you your \
    آن آنها آیا از است اساس اگر اما اند او ای این با باشد باید بر برای بله به بود پاسخ پس تا تر \
    تواند توانید چه چند خود خیر دارد دارند در را سند شد شده شما شود شوند طبق کرد کرده کند کنند \
    کنید که ما متن می نمی نه نیز نیست ها های هر هست هستند هم و یا یک \
    أن أو أي إذا إلى إن الإجابة التي الذي المستند المقطع المقاطع بحسب بعد به بها بين تكون ثم حتى \
    خلال ذلك على عن عند في فيه فيها قبل قد كان كانت كل كما لا لم له لها ما مع من نعم هذا هذه هل \
    هو هي وفقا يتم يجب يكون يمكن";

/// The words for 1 to 10: a passage that spells a number out supports an answer that does not.
const NUMBERS: [&str; 10] = [
    "one یک واحد واحدة",
    "two دو اثنان اثنين",
    "three سه ثلاث ثلاثة",
    "four چهار أربع أربعة",
    "five پنج خمس خمسة",
    "six شش ست ستة",
    "seven هفت سبع سبعة",
    "eight هشت ثماني ثمانية",
    "nine نه تسع تسعة",
    "ten ده عشر عشرة",
];

static COMMON_WORDS: LazyLock<HashSet<String>> =
    LazyLock::new(|| COMMON.split(' ').flat_map(words).collect());
static NUMBER_WORDS: LazyLock<Vec<Vec<String>>> =
    LazyLock::new(|| NUMBERS.iter().map(|names| words(names)).collect());

/// The folded words of `text`, in order. `1,200` and `۱٬۲۰۰` are both `1200`; `9am` is two words.
pub(super) fn words(text: &str) -> Vec<String> {
    let mut plain = String::with_capacity(text.len());
    let mut previous = ' ';
    for (at, c) in text.char_indices() {
        let group = || text[at + c.len_utf8()..].chars().take(4).take_while(|c| c.is_numeric());
        if !(previous.is_numeric() && ",٬".contains(c) && group().count() == 3) {
            if c.is_alphanumeric() && previous.is_alphanumeric() {
                plain.extend((c.is_numeric() != previous.is_numeric()).then_some('/'));
            }
            plain.push(c);
            previous = c;
        }
    }
    let folded = fold(&plain);
    let words = folded.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_owned).collect()
}

/// The stems of the words of `text` that carry meaning.
pub(super) fn terms(text: &str) -> HashSet<String> {
    let words = words(text).into_iter().filter(|word| !COMMON_WORDS.contains(word));
    words.map(|word| stem(&word)).filter(|stem| !stem.is_empty()).collect()
}

/// The terms that `text` is evidence for.
pub(super) fn evidence(text: &str) -> HashSet<String> {
    let words: HashSet<String> = words(text).into_iter().collect();
    let spelled = NUMBER_WORDS.iter().zip(1..);
    let spelled = spelled.filter(|(names, _)| names.iter().any(|name| words.contains(name)));
    words.iter().map(|word| stem(word)).chain(spelled.map(|(_, n)| format!("{n}"))).collect()
}

pub(super) fn is_number(term: &str) -> bool {
    term.starts_with(|c: char| c.is_ascii_digit())
}

/// A crude stem: without the commonest affixes, and cut short.
fn stem(word: &str) -> String {
    if is_number(word) {
        // The zeros of `09:00` say nothing that `9` does not.
        return word.trim_start_matches('0').to_owned();
    }
    let (prefixes, suffixes, length): (&[&str], &[&str], _) = match word
        .starts_with(is_arabic_script)
    {
        true => (&["وال", "بال", "فال", "لل", "ال", "و"], &["ها", "ات", "ان", "ون", "ا", "ه"], 4),
        false => (&[], &["ing", "ed", "es", "s", "e"], 5),
    };
    let long = |rest: &&str| rest.chars().count() >= 3;
    let word = prefixes.iter().find_map(|it| word.strip_prefix(it).filter(long)).unwrap_or(word);
    let word = suffixes.iter().find_map(|it| word.strip_suffix(it).filter(long)).unwrap_or(word);
    word.chars().take(length).collect()
}
