//! Parses the words of a `gh` command into a form that `gh` cannot read in another way.
//!
//! Each option is given its long name and is joined to its value, and those are the words that
//! `gh` gets. So no value can turn into an option between the judgement and the run.

use super::forge_commands::{INSTEAD, OTHER, READING};

const MAX_WORDS: usize = 1000;
const HELP_TOPICS: [&str; 4] = ["environment", "exit-codes", "formatting", "reference"];
/// No option that `+any` lets through may have one of these in its name.
const NEVER: [&str; 7] = ["web", "editor", "token", "verbose", "file", "jq", "input"];

/// A `gh` command that may run outside.
pub(super) struct Words {
    /// The command's name, such as `pr view`.
    pub command: String,
    pub is_reading: bool,
    /// Whether it only prints help or the version.
    pub is_help: bool,
    pub words: Vec<Word>,
}

/// An option or an argument.
pub(super) struct Word {
    /// The option's long name. It is empty for an argument.
    pub option: String,
    pub value: Option<String>,
    pub content: Content,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Text,
    /// The value is a path, or `-` for standard input.
    File,
    /// The value is `key=value`, or `key=@path`.
    Field,
}

impl Words {
    /// Parses `args`, or gives the reason why they cannot run.
    pub fn parse(args: &[String]) -> Result<Self, String> {
        if args.len() > MAX_WORDS {
            return Err(format!("gh cannot be given more than {MAX_WORDS} arguments."));
        }
        let mut args: Vec<_> = args.iter().map(String::as_str).collect();
        // `--repo` may stand before the command's name, or within it.
        if let Some(at) = args.iter().take(2).position(|arg| ["-R", "--repo"].contains(arg)) {
            let end = args.len().min(4);
            args[at..end].rotate_left(2.min(end - at));
        }
        match args.get_mut(..2) {
            Some([_, name @ "ls"]) => *name = "list",
            Some([_, name @ "new"]) => *name = "create",
            _ => {}
        }
        if let Some(help) = Self::help(&args) {
            return Ok(help);
        }
        let starts = |name: &str| args.starts_with(&name.split(' ').collect::<Vec<_>>());
        if let Some((name, advice)) = INSTEAD.iter().find(|(name, _)| starts(name)) {
            return Err(format!(
                "`gh {name}` cannot write the project from outside the sandbox. {advice}"
            ));
        }
        let Some(entry @ &(name, options)) =
            READING.iter().chain(OTHER).find(|(name, _)| starts(name))
        else {
            return Err(
                "this gh command is not available in the sandbox, because it could reveal or \
                        change the user's credentials or run a program outside. Use `gh api` or \
                        another command, or ask the user to run it in their own terminal."
                    .to_owned(),
            );
        };
        let words = parse_options(name, options, &args[name.split(' ').count()..])?;
        let is_help = words.iter().any(|word| word.option == "help" && word.value.is_none());
        // Only the request for help is kept, so that no other option can undo it.
        if is_help
            && let Some(help) = Self::help(&format!("help {name}").split(' ').collect::<Vec<_>>())
        {
            return Ok(help);
        }
        Ok(Self {
            command: name.to_owned(),
            is_reading: READING.contains(entry),
            is_help: false,
            words,
        })
    }

    fn help(args: &[&str]) -> Option<Self> {
        let is_known = |topic: &[&str]| {
            let mut names = READING
                .iter()
                .chain(OTHER)
                .chain(INSTEAD)
                .map(|(name, _)| *name)
                .chain(HELP_TOPICS);
            names.any(|name| name.split(' ').collect::<Vec<_>>().starts_with(topic))
        };
        let command = match args {
            ["--version" | "version"] => "--version".to_owned(),
            [] => "help".to_owned(),
            ["help", topic @ ..] | [topic @ .., "--help" | "-h"] if is_known(topic) => {
                [&["help"], topic].concat().join(" ")
            }
            _ => return None,
        };
        Some(Self { command, is_reading: true, is_help: true, words: Vec::new() })
    }

    /// The values of the option `name`, or with an empty name the arguments.
    pub fn values(&self, name: &'static str) -> impl Iterator<Item = &str> {
        let named = self.words.iter().filter(move |word| word.option == name);
        named.map(|word| word.value.as_deref().unwrap_or_default())
    }

    pub fn has(&self, name: &'static str) -> bool {
        self.values(name).next().is_some()
    }
}

fn parse_options(command: &str, options: &str, args: &[&str]) -> Result<Vec<Word>, String> {
    let options = options.replace("+json", "json= q/jq= t/template=") + " R/repo= help";
    let has = |mark: &str| options.split(' ').any(|option| option == mark);
    let known: Vec<_> = options
        .split(' ')
        .filter(|option| !option.starts_with('+'))
        .map(|option| {
            let (short, long) = option.split_once('/').unwrap_or(("", option));
            let name = long.trim_end_matches(['=', '<', '@']);
            (short, name, &long[name.len()..])
        })
        .collect();
    let first_file = if has("+all-files") {
        0
    } else if has("+files") {
        1
    } else {
        usize::MAX
    };
    let (mut words, mut args) = (Vec::new(), args.iter().copied());
    let (mut arguments, mut are_options_over) = (0, false);
    // What is left of a group of short options, such as `-dt`.
    let mut letters = "";
    loop {
        let (name, attached, found);
        if let Some(letter) = letters.chars().next() {
            (name, letters) = letters.split_at(letter.len_utf8());
            found = known.iter().find(|(short, ..)| *short == name);
            let has_value =
                found.is_some_and(|(.., mark)| !mark.is_empty()) || letters.starts_with('=');
            attached = (has_value && !letters.is_empty()).then(|| {
                let value = std::mem::take(&mut letters);
                value.strip_prefix('=').unwrap_or(value)
            });
        } else {
            let Some(arg) = args.next() else { return Ok(words) };
            if are_options_over || arg == "-" || !arg.starts_with('-') {
                let content = if arguments >= first_file { Content::File } else { Content::Text };
                words.push(Word { option: String::new(), value: Some(arg.to_owned()), content });
                arguments += 1;
                continue;
            }
            let Some(long) = arg.strip_prefix("--") else {
                letters = &arg[1..];
                continue;
            };
            if long.is_empty() {
                are_options_over = true;
                continue;
            }
            (name, attached) =
                long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
            found = known.iter().find(|(_, long, _)| *long == name && !name.is_empty());
        }
        let (option, mark) = match found {
            Some(&(_, long, mark)) => (long, mark),
            None if has("+any")
                && name.chars().count() > 1
                && !NEVER.iter().any(|never| name.contains(never)) =>
            {
                (name, "")
            }
            None => return Err(unavailable(command, name)),
        };
        let value = attached.or_else(|| if mark.is_empty() { None } else { args.next() });
        if value.is_none() && !mark.is_empty() {
            return Err(format!("gh's option --{option} needs a value."));
        }
        let content = match mark {
            "<" => Content::File,
            "@" => Content::Field,
            _ => Content::Text,
        };
        words.push(Word { option: option.to_owned(), value: value.map(str::to_owned), content });
    }
}

fn unavailable(command: &str, option: &str) -> String {
    let dashes = if option.chars().count() == 1 { "-" } else { "--" };
    let advice = match command {
        "repo create" => {
            "Create the repository without it, ask the user to add the remote, and then use \
             `git push`."
        }
        _ => "Leave it out, or ask the user to run the command in their own terminal.",
    };
    format!(
        "`gh {command}` cannot be given {dashes}{option:.40} in the sandbox, because gh \
         runs outside, where an option must not run a program, use the project's files or \
         reveal a credential. {advice}"
    )
}
