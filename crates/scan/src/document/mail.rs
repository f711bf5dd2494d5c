//! A message or a mailbox: every header, every alternative of the body, and every attachment.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use mailparse::{MailHeader, MailParseError, ParsedMail};

use super::text::{Text, Writer};
use super::{MAX_UNPACKED, Problem, Reader, Source, within};

/// Headers that hold nothing but a signature.
const SIGNATURES: [&str; 4] =
    ["dkim-signature", "x-google-dkim-signature", "arc-seal", "arc-message-signature"];

pub fn read(reader: &mut Reader, source: &Source) -> Result<(), Problem> {
    let mut bytes = match Encoding::for_bom(source.bytes) {
        Some((encoding, length)) if encoding == UTF_8 => Cow::from(&source.bytes[length..]),
        Some(_) => Cow::from(UTF_8.decode(source.bytes).0.into_owned().into_bytes()),
        None => Cow::from(source.bytes),
    };
    if !bytes.contains(&b'\n') {
        bytes.to_mut().iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    let bytes = bytes.trim_ascii_start();
    if !bytes.starts_with(b"From ") {
        return read_message(reader, source.place, bytes);
    }
    for (index, message) in split_mailbox(bytes).into_iter().enumerate() {
        if source.place.is_empty() {
            reader.allowance = MAX_UNPACKED;
        }
        let place = within(source.place, &format!("message {}", index + 1));
        if let Err(problem) = read_message(reader, &place, message) {
            reader.unread(&place, problem);
        }
    }
    Ok(())
}

/// The messages of an mbox file (RFC 4155), each with its `From ` line.
fn split_mailbox(bytes: &[u8]) -> Vec<&[u8]> {
    let (mut messages, mut start, mut at) = (Vec::new(), 0, 0);
    let mut lines = bytes.split_inclusive(|byte| *byte == b'\n').peekable();
    while let Some(line) = lines.next() {
        // Not every program escapes a body's line that starts with "From ".
        if at > 0 && line.starts_with(b"From ") && lines.peek().is_some_and(|it| is_header(it)) {
            messages.push(&bytes[start..at]);
            start = at;
        }
        at += line.len();
    }
    messages.push(&bytes[start..]);
    messages
}

fn is_header(line: &[u8]) -> bool {
    let name =
        line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'-').count();
    name > 0 && line.get(name) == Some(&b':')
}

fn read_message(reader: &mut Reader, place: &str, bytes: &[u8]) -> Result<(), Problem> {
    let mail =
        mailparse::parse_mail(bytes).map_err(|error| damaged(reader, place, bytes, error))?;
    let mut headers = Writer::new(place);
    for part in mail.parts() {
        let declared = declared_encoding(part);
        for header in &part.headers {
            note_header(reader, &mut headers, place, header, *declared.as_ref().unwrap_or(&None));
        }
    }
    reader.text(headers.finish());

    for part in mail.parts() {
        let parameters = part.get_content_disposition().params;
        let name = parameters.get("filename").or(part.ctype.params.get("name"));
        let media_type = &*part.ctype.mimetype;
        let label = match (name, media_type) {
            (Some(name), _) => format!("attachment {name}"),
            (None, "text/plain") => "body".into(),
            (None, "text/html") => "HTML body".into(),
            (None, "message/rfc822") => "attached message".into(),
            (None, _) => format!("{media_type} part"),
        };
        let place = &within(place, &label);
        if let Err(problem) = read_part(reader, place, name.map_or("", |name| name), part) {
            reader.unread(place, problem);
        }
    }
    Ok(())
}

fn note_header(
    reader: &mut Reader,
    writer: &mut Writer,
    place: &str,
    header: &MailHeader,
    declared: Option<&'static Encoding>,
) {
    let key = header.get_key();
    if !is_header(format!("{key}:").as_bytes()) {
        // A mailbox's `From ` line, or a body that starts with no empty line before it.
        let value = String::from_utf8_lossy(header.get_value_raw());
        return writer.named_note("headers", &format!("{key}: {value}"));
    }
    let name = format!("{key} header");
    let bytes = header.get_value_raw();
    if str::from_utf8(bytes).is_err() {
        let source = Source { bytes, place: &within(place, &name), declared, ..Source::default() };
        writer.named_note(&name, &reader.decode(&source, None).unwrap_or_default());
    } else if !SIGNATURES.contains(&&*key.to_ascii_lowercase()) {
        writer.named_note(&name, &header.get_value());
    }
}

fn read_part(
    reader: &mut Reader,
    place: &str,
    name: &str,
    part: &ParsedMail,
) -> Result<(), Problem> {
    let media_type = &*part.ctype.mimetype;
    match media_type {
        "multipart/encrypted" => return Err(Problem::Encrypted),
        "application/pkcs7-mime" | "application/x-pkcs7-mime" => return Err(Problem::Encrypted),
        "application/pkcs7-signature" | "application/x-pkcs7-signature" => return Ok(()),
        _ => {}
    }
    let mut bytes =
        part.get_body_raw().map_err(|error| damaged(reader, place, part.raw_bytes, error))?;
    if let Some(last) = part.subparts.last() {
        // Mail programs show nothing of what stands before the first part and after the last.
        let end = last.raw_bytes.as_ptr_range().end.addr() - part.raw_bytes.as_ptr().addr();
        let after =
            part.raw_bytes[end..].trim_ascii_start().splitn(2, |byte| *byte == b'\n').nth(1);
        bytes.extend([b"\n\n", after.unwrap_or_default()].concat());
        if !bytes.trim_ascii().is_empty() {
            reader.read(&Source { bytes: &bytes, place, ..Source::default() });
        }
        return Ok(());
    }
    if bytes.trim_ascii_start().starts_with(b"-----BEGIN PGP MESSAGE-----") {
        reader.unread(place, Problem::Encrypted);
    }
    let declared = declared_encoding(part).unwrap_or_else(|problem| {
        reader.unread(place, problem);
        None
    });
    let source = Source { name, bytes: &bytes, place, media_type, declared };
    if part.ctype.params.get("delsp").is_some_and(|value| value.eq_ignore_ascii_case("yes")) {
        // RFC 3676 lets such a body break its lines inside words.
        if let Some(text) = reader.decode(&source, None) {
            reader.text(Text::plain(place, text.replace(" \r\n", "").replace(" \n", "")));
        }
    } else {
        reader.read(&source);
    }
    Ok(())
}

/// Scans what could not be parsed as it is, so that damage hides no plain words.
fn damaged(reader: &mut Reader, place: &str, bytes: &[u8], error: MailParseError) -> Problem {
    reader.text(Text::plain(place, String::from_utf8_lossy(bytes).into()));
    Problem::damaged(error)
}

fn declared_encoding(part: &ParsedMail) -> Result<Option<&'static Encoding>, Problem> {
    match &*part.ctype.charset.to_ascii_lowercase() {
        // The first is also the default, and none of them says what a byte past ASCII means.
        "us-ascii" | "ascii" | "unknown-8bit" | "binary" | "" => Ok(None),
        label => match Encoding::for_label_no_replacement(label.as_bytes()) {
            None => Err(Problem::UnknownEncoding(label.into())),
            known => Ok(known),
        },
    }
}
