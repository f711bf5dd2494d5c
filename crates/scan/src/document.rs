//! Turns a file into the texts that a model could be given from it, hidden text included.
//!
//! Whatever could not be read is reported as a [`Piece`] too, so nothing is left out in silence.
//! Words that are only in a picture are not read.

mod charset;
mod format;
mod html;
mod mail;
mod office;
mod pdf;
mod text;
mod xml;

use std::borrow::Cow;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use encoding_rs::Encoding;

use self::format::Format;
pub(crate) use self::format::{HEAD, is_plain_binary};
pub use self::text::{Origin, Text};

/// How much the compressed parts of one file, or of one message in a mailbox, may unpack to.
const MAX_UNPACKED: usize = 128 << 20;
/// How many levels of attachments are read.
const MAX_DEPTH: usize = 16;

/// One result of reading a file.
pub enum Piece {
    /// The text of the file, or of a document inside it.
    Text(Text),
    /// A picture, a font or the like.
    Skipped {
        /// Where it is in the file. It is empty for the file itself.
        place: String,
    },
    /// Something that may hold text, and was not read.
    Unread {
        /// Where it is in the file. It is empty for the file itself.
        place: String,
        /// Why, and what to do about it.
        problem: Problem,
    },
}

/// Why something was not read.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message describes its variant")]
pub enum Problem {
    #[error(
        "it is not {0} text; name its encoding, as in `--encoding windows-1256`, or leave it out \
         with `--exclude`"
    )]
    NotText(&'static str),
    #[error("it declares the encoding {0}, but is not in it; save it as UTF-8")]
    NotAsDeclared(&'static str),
    #[error("it declares the unknown encoding {0:?}; save it as UTF-8")]
    UnknownEncoding(String),
    #[error("parchin does not read {0}; save it as PDF, DOCX or text")]
    UnknownFormat(&'static str),
    #[error("it is an archive; unpack it and scan the folder, or leave it out with `--exclude`")]
    Archive,
    #[error("it is encrypted; scan a decrypted copy")]
    Encrypted,
    #[error("it has pictures or drawings in place of text; run OCR on it, and scan the result")]
    OnlyPictures,
    #[error("its fonts do not say which letters they draw; run OCR on it, and scan the result")]
    UnknownLetters,
    #[error("it is damaged ({0}); save it again from the program that made it")]
    Damaged(String),
    #[error("it unpacks to over {} MB; split it, if you trust its source", .0 >> 20)]
    TooLarge(usize),
    #[error("it has over {0} {1}, which no ordinary document has; do not give it to a model")]
    TooMany(usize, &'static str),
    #[error("its reader failed on it; save it again from the program that made it")]
    Panicked,
}

impl Problem {
    fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string().chars().take(120).collect())
    }
}

/// Reads the file called `name`, and gives each piece to `take` as soon as it is ready.
///
/// `encoding` is for text that has no byte-order mark and declares none.
pub fn read(name: &str, bytes: &[u8], encoding: &'static Encoding, take: &mut dyn FnMut(Piece)) {
    let mut reader = Reader { encoding, take, allowance: MAX_UNPACKED, depth: 0 };
    reader.read(&Source { name, bytes, ..Source::default() });
}

/// A file, or a document inside one.
#[derive(Default)]
struct Source<'a> {
    name: &'a str,
    bytes: &'a [u8],
    /// Where it is in the file, such as `message 2, attachment offer.pdf`.
    place: &'a str,
    /// The media type and the encoding that a mail declares for it.
    media_type: &'a str,
    declared: Option<&'static Encoding>,
}

struct Reader<'a> {
    encoding: &'static Encoding,
    take: &'a mut dyn FnMut(Piece),
    /// What is left of [`MAX_UNPACKED`].
    allowance: usize,
    depth: usize,
}

impl Reader<'_> {
    fn read(&mut self, source: &Source) {
        let depth = self.depth;
        if depth > MAX_DEPTH {
            return self.unread(source.place, Problem::TooMany(MAX_DEPTH, "levels of attachments"));
        }
        self.depth += 1;
        if let Err(problem) = without_panic(|| self.read_by_format(source)) {
            self.unread(source.place, problem);
        }
        self.depth = depth;
    }

    fn read_by_format(&mut self, source: &Source) -> Result<(), Problem> {
        match Format::of(source) {
            Format::Text => self.read_plain(source, xml::declared_encoding(source.bytes)),
            Format::Html => html::read(self, source),
            Format::Mail => return mail::read(self, source),
            Format::Pdf => return pdf::read(self, source),
            Format::Zip => return office::read(self, source),
            Format::Rtf => {
                self.read_plain(source, None);
                return Err(Problem::UnknownFormat("the escaped text of RTF"));
            }
            Format::Misnamed => {
                if let (text, _, charset::Legible::All) =
                    charset::decode(source.bytes, self.encoding)
                {
                    self.text(Text::plain(source.place, text.into_owned()));
                }
                return Err(Problem::damaged("it is not in the format that its name says"));
            }
            Format::CompoundFile => {
                return Err(Problem::UnknownFormat("old or encrypted Office files (.doc, .msg)"));
            }
            Format::Archive => return Err(Problem::Archive),
            Format::PlainBinary => (self.take)(Piece::Skipped { place: source.place.into() }),
        }
        Ok(())
    }

    fn read_plain(&mut self, source: &Source, declared: Option<&'static Encoding>) {
        if let Some(content) = self.decode(source, declared) {
            self.text(Text::plain(source.place, content.into_owned()));
        }
    }

    /// As much of the text as is legible. If that is not all of it, a problem is reported.
    fn decode<'s>(
        &mut self,
        source: &Source<'s>,
        declared_inside: Option<&'static Encoding>,
    ) -> Option<Cow<'s, str>> {
        let declared = source.declared.or(declared_inside);
        let (content, encoding, legible) =
            charset::decode(source.bytes, declared.unwrap_or(self.encoding));
        if legible != charset::Legible::All {
            let problem =
                declared.map_or(Problem::NotText as fn(_) -> _, |_| Problem::NotAsDeclared);
            self.unread(source.place, problem(encoding.name()));
        }
        (legible != charset::Legible::None).then_some(content)
    }

    /// Counts unpacked bytes against the file's limit.
    fn charge(&mut self, bytes: usize) -> Result<(), Problem> {
        let left = self.allowance.checked_sub(bytes);
        self.allowance = left.unwrap_or(0);
        left.map(drop).ok_or(Problem::TooLarge(MAX_UNPACKED))
    }

    fn text(&mut self, text: Text) {
        (self.take)(Piece::Text(text));
    }

    fn unread(&mut self, place: &str, problem: Problem) {
        (self.take)(Piece::Unread { place: place.into(), problem });
    }
}

/// The place of `inner` in `outer`. Either may be empty.
pub(crate) fn within(outer: &str, inner: &str) -> String {
    let separator = if outer.is_empty() || inner.is_empty() { "" } else { ", " };
    // A document chooses its attachments' names, and each place inside repeats them.
    let kept = &inner[..inner.floor_char_boundary(200)];
    let cut = if kept.len() < inner.len() { "…" } else { "" };
    format!("{outer}{separator}{kept}{cut}")
}

/// Turns a parser's panic into a problem with that one document, and keeps it off the terminal.
fn without_panic(work: impl FnOnce() -> Result<(), Problem>) -> Result<(), Problem> {
    thread_local!(static IS_CAUGHT: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CAUGHT.get() {
                report(info);
            }
        }));
    });
    let was_caught = IS_CAUGHT.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CAUGHT.set(was_caught);
    result.unwrap_or(Err(Problem::Panicked))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_a_problem_with_the_document() {
        let empty: Vec<u8> = Vec::new();
        let result = without_panic(|| Err(Problem::damaged(empty[0])));
        assert!(matches!(result, Err(Problem::Panicked)));
    }
}
