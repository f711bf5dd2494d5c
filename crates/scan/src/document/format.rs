//! What kind of file some bytes are. The content counts before the name, which anyone can choose.

use encoding_rs::UTF_8;

use super::Source;
use super::charset::{self, Legible};

/// How many bytes are enough to tell.
pub const HEAD: usize = 8 << 10;

const ARCHIVES: [&[u8]; 5] =
    [b"\x1f\x8b", b"7z\xbc\xaf", b"Rar!\x1a", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"];
const ARCHIVE_NAMES: &str = "tar bz2";
/// Pictures and programs, which often have no extension.
const BINARIES: [&[u8]; 9] = [
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"GIF8",
    b"RIFF",
    b"\x7fELF",
    b"\0asm",
    b"\xcf\xfa\xed\xfe",
    b"\xca\xfe\xba\xbe",
    b"!<arch>\n",
];
const BINARY_NAMES: &str = "png jpg jpeg gif webp avif heic bmp ico icns cur tif tiff psd emf wmf \
    wdp mp3 wav ogg oga opus flac m4a aac mp4 m4v mov avi mkv webm ttf otf ttc woff woff2 eot odttf \
    fntdata exe dll so dylib o a obj lib rlib rmeta pdb node wasm class pyc pyo pyd mo bin onnx \
    safetensors gguf npy der p7s ds_store";
/// Programs that are zip files.
const PACKAGE_NAMES: &str = "jar whl";

#[derive(PartialEq)]
pub enum Format {
    Text,
    Html,
    Mail,
    Pdf,
    Zip,
    Rtf,
    /// Not the document that its name promises, such as a Git LFS pointer or a failed download.
    Misnamed,
    /// The container of `.doc`, `.xls` and `.msg`, and of any Office file with a password.
    CompoundFile,
    Archive,
    /// A picture, sound, video, font or compiled program.
    PlainBinary,
}

/// Whether the file that starts with `head` is one that has no text to scan.
pub fn is_plain_binary(name: &str, head: &[u8]) -> bool {
    Format::of(&Source { name, bytes: head, ..Source::default() }) == Format::PlainBinary
}

impl Format {
    pub fn of(source: &Source) -> Self {
        let head = &source.bytes[..source.bytes.len().min(HEAD)];
        let extension = source.name.rsplit_once('.').map_or("", |(_, extension)| extension);
        let is_named = |names: &str| names.split(' ').any(|it| it.eq_ignore_ascii_case(extension));
        let starts_as = |magics: &[&[u8]]| magics.iter().any(|magic| head.starts_with(magic));
        let (start, _, legible) = charset::decode(head, UTF_8);
        let start = start.trim_start().to_ascii_lowercase();
        let is_binary = legible == Legible::None || head.contains(&0) && legible != Legible::All;
        let is_media = ["image/", "audio/", "video/", "font/"]
            .iter()
            .any(|kind| source.media_type.starts_with(kind));

        // Viewers accept a PDF whose header comes after other bytes.
        let has_pdf_header = head.windows(5).take(1024).any(|bytes| bytes == b"%PDF-");
        let is_called_pdf = is_named("pdf") || source.media_type == "application/pdf";
        let is_late_pdf = has_pdf_header
            && (is_called_pdf
                || source.bytes.trim_ascii_end().ends_with(b"%%EOF") && !is_mail(&start));
        if head.starts_with(b"PK\x03\x04") {
            if is_named(PACKAGE_NAMES) { Self::PlainBinary } else { Self::Zip }
        } else if head.starts_with(b"\xd0\xcf\x11\xe0") {
            Self::CompoundFile
        } else if starts_as(&ARCHIVES) || is_binary && is_named(ARCHIVE_NAMES) {
            Self::Archive
        } else if start.starts_with("%pdf-") || is_late_pdf {
            Self::Pdf
        } else if is_binary && (starts_as(&BINARIES) || is_named(BINARY_NAMES) || is_media) {
            Self::PlainBinary
        } else if is_called_pdf || is_named("docx pptx xlsx") {
            Self::Misnamed
        } else if start.starts_with("{\\rtf") {
            Self::Rtf
        } else if source.media_type == "text/html" || is_named("html htm xhtml") || is_page(&start)
        {
            Self::Html
        } else if matches!(source.media_type, "message/rfc822" | "message/global")
            || is_named("eml mbox mbx mht mhtml")
            || is_mail(&start)
        {
            Self::Mail
        } else {
            Self::Text
        }
    }
}

fn is_page(start: &str) -> bool {
    start.starts_with("<!doctype html") || start.starts_with("<html")
}

/// Mail in a Maildir, in Thunderbird's folders or on stdin has no extension to go by.
fn is_mail(start: &str) -> bool {
    let lines = start.lines().skip(usize::from(start.starts_with("from ")));
    let names: Option<Vec<&str>> = lines
        .take_while(|line| !line.is_empty())
        .filter(|line| !line.starts_with([' ', '\t']))
        .map(|line| line.split(':').next().filter(|name| !name.contains(' ')))
        .collect();
    let is_of_mail = |name: &&str| matches!(*name, "mime-version" | "message-id" | "received");
    names.is_some_and(|names| {
        names.iter().any(is_of_mail) || start.starts_with("from ") && names.contains(&"from")
    })
}
