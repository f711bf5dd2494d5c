//! `sed`, `awk` and `jq`, whose own languages can read, write and run. Only a small part of each
//! language is accepted.

use super::Run;
use crate::options::{Options, texts};
use crate::word::{Kind, Word};

const SED_PLAIN: &str = "-n -E -r -s -u -z --quiet --silent --regexp-extended --version";
const JQ_PLAIN: &str = "-a -c -C -e -j -M -n -r -R -s -S --compact-output --exit-status --null-input \
    --raw-input --raw-output --slurp --sort-keys --tab --version";

pub(super) fn sed(run: &mut Run, args: &[Word]) -> Option<()> {
    let options = Options::guess(args, "-e --expression -f --file");
    let mut scripts = options.values("-e --expression");
    let mut files = &options.operands[..];
    // BSD's `-i` takes a suffix, usually an empty one.
    let has_suffix = options.has("-i") && files.first().is_some_and(|it| it.known() == Some(""));
    files = &files[usize::from(has_suffix)..];
    if !options.names("-e --expression") && !options.has("-f --file") {
        scripts.extend(program(&mut files)?);
    }
    for file in files.iter().filter(|file| file.known().is_some()) {
        run.read(file);
        if options.has("-i -I --in-place") {
            run.write(&file.text);
        }
    }
    let is_plain = texts(args).is_some() && options.only(&[SED_PLAIN, "-e --expression"]);
    (is_plain && scripts.iter().all(|script| only_prints(script).is_some())).then_some(())
}

pub(super) fn awk(run: &mut Run, args: &[Word]) -> Option<()> {
    let options = Options::parse(args, "-F -v")?;
    let mut files = &options.operands[..];
    let text = program(&mut files)?.unwrap_or_default();
    files.iter().for_each(|file| run.read(file));
    // `>` after a `print` redirects; before the first one it can only compare.
    let printing = text.find("print").map_or("", |at| &text[at..]);
    let is_active = ["system", "getline", "ENVIRON", "ARG", "SYMTAB", "@", "\\\n"];
    let is_plain = !is_active.iter().any(|word| text.contains(word))
        && !printing.contains(['>', '|'])
        // gawk opens a connection for `/inet/…`.
        && !files.iter().any(|file| file.text.starts_with("/inet"))
        && options.values("-v").iter().all(|value| !value.contains("ARG"));
    // Its options end at the program, and what follows is a file even if it starts with a dash.
    let is_last = args.iter().rev().take(files.len() + 1).all(|word| !word.text.starts_with('-'));
    (is_plain && is_last && options.only(&["-F -v"])).then_some(())
}

pub(super) fn jq(run: &mut Run, args: &[Word]) -> Option<()> {
    let options = Options::parse(args, "--indent")?;
    let mut files = &options.operands[..];
    let text = program(&mut files)?.unwrap_or_default();
    let is_plain = options.only(&[JQ_PLAIN, "--indent"]);
    files.iter().filter(|_| is_plain).for_each(|file| run.read(file));
    let mut words = text.split(|c: char| !c.is_alphanumeric() && !"._".contains(c));
    let is_active = |word: &str| {
        matches!(word.split('.').next(), Some("env" | "ENV" | "import" | "include" | "modulemeta"))
    };
    (is_plain && !words.any(is_active)).then_some(())
}

/// Takes the program off the front of the operands. A pattern's matches cannot be one.
fn program<'w>(operands: &mut &[&'w Word]) -> Option<Option<&'w str>> {
    let Some((first, rest)) = operands.split_first() else { return Some(None) };
    *operands = rest;
    (first.kind != Kind::Matched).then_some(Some(&first.text))
}

/// Whether a sed script has only addresses, printing, deleting from the output, and substitutions.
fn only_prints(mut script: &str) -> Option<()> {
    loop {
        script = script.trim_start_matches(|c: char| {
            c.is_ascii_digit() || " \t\n;,$!~+{}=pPdqQnNl".contains(c)
        });
        let mut letters = script.chars();
        script = match letters.next() {
            None => return Some(()),
            Some('/') => past(letters.as_str(), '/', true)?.trim_start_matches('I'),
            Some('s') => {
                let mark = letters.next().filter(|mark| "/|#,@:!".contains(*mark))?;
                let rest = past(past(letters.as_str(), mark, true)?, mark, false)?;
                rest.trim_start_matches(['g', 'I'])
            }
            Some(_) => return None,
        };
    }
}

/// What follows the next unescaped `mark`. Versions of sed disagree about one inside brackets.
fn past(text: &str, mark: char, is_pattern: bool) -> Option<&str> {
    let (mut letters, mut open, mut last) = (text.chars(), 0, ' ');
    while let Some(letter) = letters.next() {
        match letter {
            '\n' => return None,
            '\\' if open == 0 => drop(letters.next()),
            '[' if is_pattern => open += 1,
            ']' if open > 0 && !"[^".contains(last) => open -= 1,
            _ if letter == mark => return (open == 0).then_some(letters.as_str()),
            _ => {}
        }
        last = letter;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sed_script_may_print_but_not_read_write_or_run() {
        for script in ["1,40p", "$=", "/^a/,/b/{p;q}", r"s/[[:space:]]*\/$//g", "s|a|w x|;5q"] {
            assert!(only_prints(script).is_some(), "{script}");
        }
        for script in
            ["1r .env", "w x", "s/a/b/w x", "s/a/b/ge", "1e id", "p;W x", "s/[/]/;/e;s/a/b/"]
        {
            assert!(only_prints(script).is_none(), "{script}");
        }
    }
}
