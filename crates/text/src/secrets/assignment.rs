//! Secrets known by the name that they are assigned to, in text or in structured data.

use std::ops::Range;

use super::apart::{self, Tie};
use super::http::{cookies, credentials};
use super::value::{self, is_code, is_password_like, is_random, is_stand_in};
use super::wording::{is_label, is_passphrase, is_pin, is_type, names_a_message};
use super::{Secret, is_base64, is_word, run_end, run_start};
use crate::among;
use crate::normalise::Normalised;

/// Every telling name ends with one of these.
pub(super) const NAME_ANCHORS: &[&str] = &[
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "passcode",
    "pass",
    "_pw",
    "pwd",
    "psk",
    "secret",
    "token",
    "key",
    "key_base",
    "auth",
    "authorization",
    "cookie",
    "credentials",
];
/// What may follow a name to tell one of several, as in `DB_PASSWORD_PROD`.
const STAGES: &str = "prod production live stage staging dev test old new";

/// Services whose keys have no shape, and are known by a name such as `datadog_key`.
const SERVICES: &str = "adafruit airtable algolia arvan asana auth0 beamer bitbucket bittrex \
    browserstack cloudflare codecov cohere coinbase confluent contentful coveralls datadog deepgram \
    discord droneci dropbox etsy facebook fastly finicity finnhub flickr freshbooks gitter gocardless \
    heroku hetzner hubspot intercom jfrog jira kavenegar kraken kucoin launchdarkly liara linkedin \
    linode looker mailchimp mailgun mattermost meraki messagebird mistral netlify okta openai \
    pagerduty plaid postmark rapidapi rollbar sendbird sentry snyk sonar splunk squarespace sumologic \
    telegram travis twilio twitch twitter vercel vultr wandb zendesk";

const CDATA: &str = "<![CDATA[";

pub(super) const LONGEST_NAME: usize = 80;
pub(super) const LONGEST_VALUE: usize = 4096;

/// What a name says about its value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Name {
    /// A person may have chosen it.
    Chosen(&'static str),
    /// A machine made it, so it looks random.
    Generated(&'static str),
    Authorization,
    Cookie,
}

/// How a value is written, from the surest sign of a literal to the least.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `NAME=value`, or a member of structured data.
    Data,
    Quoted,
    Bare,
}

pub(crate) fn classify(name: &str) -> Option<Name> {
    let words = value::words(name);
    let (last, before) = words.split_last()?;
    let previous = before.last().map_or("", String::as_str);
    let any_before = |list: &str| before.iter().any(|word| among(list, word));
    let constant = value::is_constant_name(name);
    // An agent must be able to hand a cursor back, and a public key is for handing out.
    if any_before("next page pagination continuation cursor public publishable hashed") {
        return None;
    }
    let grants = "access refresh auth api bearer session id bot secret private oauth security \
        personal admin deploy app github gitlab slack npm vault registry service";
    let locks = "api secret access private account auth encryption signing master app license \
        subscription shared preshared service jwt";
    let last = last.as_str();
    match last {
        "authorization" => Some(Name::Authorization),
        "cookie" if before.is_empty() || previous == "set" => Some(Name::Cookie),
        "pass" | "pwd" if among("db database mysql smtp mail admin user redis ftp", previous) => {
            Some(Name::Chosen("password"))
        }
        "pwd" if name != "PWD" && before.is_empty() => Some(Name::Chosen("password")),
        "pass" if among("store keystore truststore key", previous) => {
            Some(Name::Chosen("password"))
        }
        "passphrase" | "passwords" | "passcode" | "requirepass" | "masterauth" | "keypass" => {
            Some(Name::Chosen("password"))
        }
        "psk" if before.is_empty() || among("wpa wifi wlan ipsec vpn", previous) => {
            Some(Name::Chosen("password"))
        }
        _ if ["password", "passwd", "storepass"].iter().any(|end| last.ends_with(end)) => {
            Some(Name::Chosen("password"))
        }
        "secret" if constant || among("client jwt api app session webhook", previous) => {
            Some(Name::Chosen("secret"))
        }
        "key" if previous == "secret" && constant => Some(Name::Chosen("secret")),
        "secret" | "clientsecret" | "secretkey" => Some(Name::Generated("secret")),
        "base" if previous == "key" => Some(Name::Generated("secret")),
        "token" if constant || before.is_empty() || among(grants, previous) => {
            Some(Name::Generated("token"))
        }
        "authtoken" | "accesstoken" | "apitoken" | "auth" => Some(Name::Generated("token")),
        "key" if among(locks, previous) => Some(Name::Generated("api-key")),
        "apikey" => Some(Name::Generated("api-key")),
        "token" if among(SERVICES, previous) => Some(Name::Generated("token")),
        "key" if among(SERVICES, previous) => Some(Name::Generated("api-key")),
        _ => None,
    }
}

/// The kind of secret that `value` is, given its name and how it is written.
fn judge(name: Name, value: &str, form: Form) -> Option<&'static str> {
    if value.len() < 4 || (form == Form::Bare && is_code(value)) {
        return None;
    }
    let (kind, plausible) = match name {
        Name::Chosen(kind) => (kind, form == Form::Data || is_password_like(value)),
        Name::Generated(kind) => (kind, is_generated(value)),
        Name::Authorization | Name::Cookie => return None,
    };
    (plausible && !is_stand_in(value)).then_some(kind)
}

pub(crate) fn is_generated(value: &str) -> bool {
    value.len() >= 16 && !value.starts_with("0x") && value.bytes().all(is_token) && is_random(value)
}

pub(super) fn is_token(b: u8) -> bool {
    is_word(b) || is_base64(b) || matches!(b, b'.' | b'~' | b':' | b'%' | b'|')
}

/// The kind of secret that a member of structured data holds.
pub(super) fn field(key: &str, value: &str) -> Option<&'static str> {
    if key.len() > LONGEST_NAME || value.len() > LONGEST_VALUE {
        return None;
    }
    let key = &*Normalised::visible(key).text;
    if !key.is_ascii() && apart::LABELS.contains(&key) {
        return apart::is_labelled_password(&Normalised::visible(value).text).then_some("password");
    }
    let stem = key.rfind('_').filter(|at| stage_end(key, *at) == key.len());
    let key = stem.map_or(key, |at| &key[..at]);
    let ends_with = |anchor: &&str| {
        let tail = key.as_bytes().get(key.len().wrapping_sub(anchor.len())..);
        tail.is_some_and(|tail| tail.eq_ignore_ascii_case(anchor.as_bytes()))
    };
    NAME_ANCHORS.iter().find(|anchor| ends_with(anchor))?;
    let value = &*Normalised::visible(value).text;
    match classify(key)? {
        Name::Authorization => credentials(value, 0).map(|secret| secret.kind),
        Name::Cookie => cookies(value, 0).map(|secret| secret.kind),
        _ if is_label(value) => None,
        name if is_passphrase(value) && !names_a_message(key) => judge(name, value, Form::Data),
        // Labels and descriptions are prose, in any script.
        name if value.contains(char::is_whitespace) || !value.is_ascii() => {
            judge(name, value, Form::Quoted)
        }
        name => judge(name, value, Form::Data),
    }
}

/// The secret assigned to the name that ends with `anchor`.
pub(super) fn named(text: &str, anchor: Range<usize>) -> Option<Secret> {
    let blank = |b| b == b' ' || b == b'\t';
    let end = stage_end(text, anchor.end);
    let closed = run_end(text, end, 3, |b| b"\\\"']".contains(&b));
    let sign = run_end(text, closed, 40, blank);
    let operator = [":=", "=>", "=", ":", ">"].into_iter().find(|op| text[sign..].starts_with(op));
    let from = name_start(text, anchor.start);
    let written = text[from..anchor.end].trim_start_matches('-');
    let (start, tie) = match operator {
        Some(operator) => (run_end(text, sign + operator.len(), 40, blank), None),
        None => {
            // A setting's name may have a path: `Smtp:Password`, `db.password`.
            let path =
                run_start(text, from, LONGEST_NAME, |b| is_word(b) || b == b'.' || b == b':');
            apart::tied(text, path..end).map(|(start, tie)| (start, Some(tie)))?
        }
    };
    if start == sign + 1 && text[start..].starts_with(['=', ':']) {
        return None;
    }
    let operator = operator.unwrap_or_default();
    let name = in_section(text, from..anchor.end, start).or_else(|| classify(written))?;
    let quote = opening_quote(text, start);
    match name {
        Name::Authorization => return credentials(text, start + quote.map_or(0, str::len)),
        Name::Cookie => return cookies(text, start + quote.map_or(0, str::len)),
        _ => {}
    }
    let tight = operator == "=" && start == end + 1;
    let environment = tight && value::is_constant_name(written);

    let (span, form) = if operator == ">" && text[start..].starts_with(CDATA) {
        let start = start + CDATA.len();
        let line = &text[start..run_end(text, start, 256, |b| b != b'\n')];
        (start..start + line.find("]]>")?, Form::Quoted)
    } else if operator == ">" {
        let end = run_end(text, start, 256, |b| b != b'<' && b != b'\n');
        (text[..from].ends_with('<') && text[end..].starts_with("</")).then_some(())?;
        (start..end, Form::Quoted)
    } else if let Some(quote) = quote {
        (quoted(text, start + quote.len(), quote)?, Form::Quoted)
    } else {
        // YAML needs no quotes around several words, and a name in capitals is not prose.
        let line = start..run_end(text, start, 128, |b| b >= b' ');
        let is_setting = (operator == ":" || tie == Some(Tie::Pair))
            && value::is_constant_name(written)
            && is_passphrase(&text[line.clone()]);
        match is_setting {
            true => (line, Form::Quoted),
            false => (bare(text, from, start, tight)?, Form::Bare),
        }
    };
    let value = &text[span.clone()];
    let in_call = text[span.end..].trim_start_matches(['"', '\'']).starts_with([',', ')']);
    let is_expression = form == Form::Bare && value.contains(['(', '[', '`']) && !is_random(value);
    let ends_line = matches!(text.as_bytes()[span.end..], [] | [b'\r' | b'\n', ..]);
    let environment =
        environment || (tie == Some(Tie::Environment) && (ends_line || quote.is_some()));
    if tie.is_some() && value.contains('_') && value::is_constant_name(value) {
        return None;
    }
    // `ASK_PASSWORD = 16777216` is a flag in a program.
    let is_number = form == Form::Bare && operator == "=" && value::is_constant_name(written);
    let is_plain = ((is_pin(value) && !is_number)
        || (form == Form::Quoted && is_passphrase(value)))
        && !names_a_message(written);
    let is_in_yaml = form == Form::Bare && operator == ":" && is_yaml_word(text, from, &span);
    let is_data = is_plain || is_in_yaml || (environment && !in_call && !is_expression);
    let form = if is_data { Form::Data } else { form };
    let kind = judge(name, value, form)?;
    Some(Secret::at(text, span, kind))
}

/// What a name too short to tell says with its section: `jwt.secret`, `db.pass`, and the `Key` in
/// `"Jwt": {…}` if the value, which starts at `start`, looks random.
fn in_section(text: &str, name: Range<usize>, start: usize) -> Option<Name> {
    let word = &text[name.clone()];
    ["key", "secret", "pass"].iter().find(|short| word.eq_ignore_ascii_case(short))?;
    if text[..name.start].ends_with(['.', ':']) {
        return classify(&text[run_start(text, name.start - 1, LONGEST_NAME, is_word)..name.end]);
    }
    let value = start + opening_quote(text, start).map_or(0, str::len);
    is_random(&text[value..run_end(text, value, 64, is_token)]).then_some(())?;
    let open = run_start(text, name.start, 256, |b| b != b'{' && b != b'}');
    let head = text.get(..open)?.strip_suffix('{')?;
    let end = run_start(head, head.len(), 8, |b| b"\"': =".contains(&b));
    let section = &head[run_start(head, end, LONGEST_NAME, is_word)..end];
    let is_jwt = value::words(section).first().is_some_and(|first| first == "jwt");
    classify(&format!("jwt.{word}")).filter(|_| is_jwt)
}

/// Whether the word at `value` has a line to itself with the name at `name`, as in YAML. The last
/// member of an object in a program has too, but a bracket follows it.
fn is_yaml_word(text: &str, name: usize, value: &Range<usize>) -> bool {
    let indent = run_start(text, name, LONGEST_NAME, |b| b == b' ' || b == b'-');
    let next = run_end(text, value.end, LONGEST_NAME, |b| b.is_ascii_whitespace());
    let (word, written) = (&text[value.clone()], &text[name..value.start]);
    (indent == 0 || text[..indent].ends_with(['\n', '\r', '\u{feff}']))
        && (next == text.len() || text[value.end..next].contains(['\n', '\r']))
        && !text[next..].starts_with(['}', ')', ',', '.', '?', ':'])
        && word.bytes().all(|b| b.is_ascii_lowercase())
        && is_passphrase(word)
        && !is_type(word)
        && !names_a_message(written)
}

/// Where the name starts that has an anchor at `anchor`. The letter of an escape is no part of it.
pub(super) fn name_start(text: &str, anchor: usize) -> usize {
    let from = run_start(text, anchor, LONGEST_NAME, is_word);
    from + usize::from(text[..from].ends_with('\\') && from < anchor)
}

/// Where a name ends that may go on after `end` with a number or one of [`STAGES`].
fn stage_end(text: &str, end: usize) -> usize {
    let start = run_end(text, end, 1, |b| b == b'_');
    let stop = run_end(text, start, 12, is_word);
    let stage = &text[start..stop];
    let is_number = (1..=2).contains(&stage.len()) && stage.bytes().all(|b| b.is_ascii_digit());
    let is_stage = start > end && among(STAGES, stage);
    if is_number || is_stage { stop } else { end }
}

/// The quote that opens a string at `start`.
pub(super) fn opening_quote(text: &str, start: usize) -> Option<&'static str> {
    ["\"", "'", "\\\""].into_iter().find(|quote| text[start..].starts_with(quote))
}

/// The inside of a string that ends on its line.
pub(super) fn quoted(text: &str, start: usize, quote: &str) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let mut at = start;
    while at < bytes.len().min(start + LONGEST_VALUE) && bytes[at] != b'\n' {
        if bytes[at..].starts_with(quote.as_bytes()) {
            return Some(start..at);
        }
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    None
}

/// A value without quotes, unless what follows shows it to be part of a program.
pub(super) fn bare(text: &str, name: usize, start: usize, tight: bool) -> Option<Range<usize>> {
    let in_query = text[..name].ends_with(['?', '&']);
    let in_list = text[..name].trim_end_matches(' ').ends_with(';');
    let mut signs = 0;
    let length = text.as_bytes()[start..].iter().take(LONGEST_VALUE).position(|&b| {
        // The values of `a=b=c=…` would overlap, and each be read to the end.
        signs += usize::from(b == b'=' || b == b':');
        signs > 4
            || b <= b' '
            || b"\"'\\".contains(&b)
            || (in_query && b"&#)>".contains(&b))
            || (tight && in_list && b == b';')
    });
    let end = text.floor_char_boundary(length.map_or(start + LONGEST_VALUE, |n| start + n));
    let whole = &text[start..end];
    let value = whole.trim_end_matches([',', ';', ')', '}', '.', ':']);
    // A comma belongs to a password, unless it parts arguments or members.
    let in_arguments = text[..name].trim_end_matches(' ').ends_with(['(', ',', '{']);
    let is_list = value.contains(',')
        && (in_arguments || value.contains(['=', ':', ';', ')', '}']) || !is_password_like(value));
    let is_json_number = is_pin(value) && text[..name].ends_with('"');
    let in_program = whole[value.len()..].contains([',', ')', '}', ':'])
        || (!tight && whole.ends_with(';'))
        || is_list;
    let is_literal = !in_program || is_json_number || (is_random(value) && !value.contains(','));
    (signs <= 4 && is_literal).then_some(start..start + value.len())
}
