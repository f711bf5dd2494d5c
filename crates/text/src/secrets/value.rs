//! Tells a value that could be a real credential from code, prose and documentation's stand-ins.

/// Words that a stand-in is made of, in lower case.
const STOCK_WORDS: &str = "a abc access admin and api app auth bad bar baz bearer bool boolean \
    change changeit changeme client correct database db default demo empty enter false foo foobar \
    goes guest here hidden id insert invalid is key local me my mysql name new nil no none not \
    null of old optional pass passphrase passwd password postgres private pw pwd real replace \
    required root sample secret secure set some str string strong test testing the this todo \
    token top true undefined unset user username value wrong yes";

/// How rules of validation, casts and hashers are called.
const RULES: &str = "alpha_dash alpha_num argon argon2 argon2i argon2id auto bail bcrypt between \
    confirmed current-password current_password different digits encrypted exclude filled hashed \
    length max max_length maxlength min min_length minlength new-password nullable numeric omitempty \
    optional pbkdf2 permit_empty plaintext present prohibited regex required required_if required_unless \
    required_with required_without same scrypt sensitive sha1 sha256 sha512 size sometimes string \
    trim unique varchar";

/// Parts that give a stand-in away wherever they are, in lower case.
const TELLS: &[&str] =
    &["example", "placeholder", "redacted", "dummy", "your", "xxxx", "****", "...", "…", "••"];

/// Whether the body of a well-formed token is plainly not a real one.
pub(super) fn is_masked(body: &str) -> bool {
    ["EXAMPLE", "example", "xxxxxx", "XXXXXX", "000000000000", "your_", "your-", "YOUR_", "YOUR-"]
        .iter()
        .any(|tell| body.contains(tell))
}

/// Whether `value` stands for a secret instead of being one: a variable, a template, a mask.
pub(crate) fn is_stand_in(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let wrapped = |open: &str, close: &str| value.starts_with(open) && value.ends_with(close);
    let variable = value.strip_prefix(['$', '@', ':']).is_some_and(|name| {
        name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.:".contains(&b))
            && (is_constant_name(name) || name.bytes().filter(u8::is_ascii_digit).count() < 2)
    });
    let top_folder = value.strip_prefix('/').and_then(|path| path.split_once('/'));
    variable
        || top_folder.is_some_and(|(name, _)| {
            name.len() >= 3 && name.bytes().all(|b| b.is_ascii_lowercase())
        })
        || !value.chars().any(char::is_alphanumeric)
        || [("<", ">"), ("[", "]"), ("{", "}"), ("(", ")"), ("%", "%"), ("__", "__")]
            .iter()
            .any(|(open, close)| wrapped(open, close))
        || ["${", "$(", "{{", "#{", "%(", "<%", "{}", "://"].iter().any(|t| value.contains(t))
        || ["%s", "[parchin:", "./", "../", "~/", "arn:"]
            .iter()
            .any(|start| value.starts_with(start))
        || TELLS.iter().any(|tell| lower.contains(tell))
        || is_stock_phrase(value)
        || is_selector(value)
        || is_rule(value)
}

/// `required|min:10`, `hashed`, `^(?=.*\d)`: what a program demands of a password, or does to it.
fn is_rule(value: &str) -> bool {
    let mut names = value.split('|').filter_map(|rule| rule.split([',', ':', '=', '(']).next());
    let is_pattern = ["(?=", "[a-z", "[A-Z", "[0-9", "^.{"].iter().any(|it| value.contains(it));
    is_pattern || names.any(|name| RULES.split(' ').any(|rule| rule == name))
}

/// `#login-password`: where a page has its field for one.
fn is_selector(value: &str) -> bool {
    let value = value.strip_prefix("input").unwrap_or(value);
    let Some(name) = value.strip_prefix(['#', '.']) else { return false };
    let stem = name.strip_suffix(|c: char| c.is_ascii_digit()).unwrap_or(name);
    stem.starts_with(|c: char| c.is_ascii_lowercase())
        && stem.bytes().all(|b| b.is_ascii_alphabetic() || b"-_.#".contains(&b))
        && mentions_secret(stem)
}

/// `my-secret-password`, `testpass`, `Password1`, and an optional type such as `string?`.
fn is_stock_phrase(value: &str) -> bool {
    let stem = value.strip_suffix(|c: char| c.is_ascii_digit() || c == '?').unwrap_or(value);
    let stock = |word: &str| STOCK_WORDS.split(' ').any(|stock| stock == word);
    stem.len() <= 48
        && stem.bytes().all(|b| b.is_ascii_alphabetic() || b"_-. ".contains(&b))
        && words(stem).iter().all(|word| {
            stock(word) || (2..word.len()).any(|cut| stock(&word[..cut]) && stock(&word[cut..]))
        })
}

/// `DB_PASSWORD`.
pub(crate) fn is_constant_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_uppercase() || c == '_')
        && text.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_')
}

/// The lower-case words of an ASCII name in any convention: `dbPassword`, `DB_PASSWORD`.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = b'_';
    for b in name.bytes() {
        if b.is_ascii_alphanumeric() {
            let hump = b.is_ascii_uppercase() && !previous.is_ascii_uppercase();
            let letter = char::from(b.to_ascii_lowercase());
            match words.last_mut() {
                Some(word) if previous.is_ascii_alphanumeric() && !hump => word.push(letter),
                _ => words.push(letter.into()),
            }
        }
        previous = b;
    }
    words
}

/// Whether `value` changes between digits, small letters and capitals as often as generated text
/// does, and more often than any name.
pub(crate) fn is_random(value: &str) -> bool {
    let changes = value.as_bytes().windows(2).filter(|pair| {
        let (a, b) = (pair[0], pair[1]);
        (a.is_ascii_digit() && b.is_ascii_alphabetic())
            || (a.is_ascii_alphabetic() && b.is_ascii_digit())
            || (a.is_ascii_lowercase() && b.is_ascii_uppercase())
    });
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    let capitals = value.bytes().filter(u8::is_ascii_uppercase).count();
    let changes = changes.count();
    let long_run = || value.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= 20);
    (changes >= 4 && changes * 5 >= value.len() && (digits >= 2 || capitals * 3 >= value.len()))
        || (digits >= 4 && changes >= 1 && long_run())
}

/// Whether `value` has what people add to a password and programmers leave out of a name.
pub(crate) fn is_password_like(value: &str) -> bool {
    let has = |class: fn(&u8) -> bool| value.bytes().any(|b| class(&b));
    let symbol = has(|b| b"!@#$%^&*+?~".contains(b));
    let plain_words = value.bytes().all(|b| b.is_ascii_lowercase() || b == b'-');
    let phrase = plain_words
        && (value.len() >= 20 || value.matches('-').count() >= 2)
        && !mentions_secret(value);
    // Scripts that part no words with spaces begin at U+0800, and a digit there may be in a label.
    let is_foreign = !value.is_ascii()
        && value.chars().all(|c| c < '\u{800}')
        && value.contains(char::is_alphabetic)
        && value.contains(char::is_numeric);
    value.len() >= 6
        && !value.contains(char::is_whitespace)
        && (phrase
            || is_foreign
            || is_random(value)
            || (has(u8::is_ascii_alphabetic) && (has(u8::is_ascii_digit) || symbol)))
}

/// Whether an unquoted `value` reads as an expression or a name in a program.
pub(super) fn is_code(value: &str) -> bool {
    let name = value.trim_start_matches(['&', '*', '!', '@', '$']).trim_end_matches(['!', '?']);
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.:?".contains(&b));
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    let compound = name.contains(['.', ':']) || (name.contains('_') && digits < 3);
    // `PKCS7PrivateKeyTypes` has as many digits and capitals as a key has.
    let ends_with_word = || name.bytes().rev().take_while(u8::is_ascii_lowercase).count() >= 2;
    let is_type_of_key = is_name && name.len() <= 64 && name.contains("Key") && ends_with_word();
    is_type_of_key
        || value.contains(['(', '[', '<', '{', '`'])
        || value.contains("->")
        || value.contains("::")
        || value.split_once('-').is_some_and(|(name, n)| is_constant_name(name) && n.len() <= 3)
        || (is_name
            && !is_random(value)
            && (digits == 0 || compound || name.len() < 7 || (digits < 2 && mentions_secret(name))))
}

fn mentions_secret(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    ["pass", "pwd", "secret", "token", "key", "auth", "cred"].iter().any(|w| lower.contains(w))
}
