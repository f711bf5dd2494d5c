//! DOCX, and PPTX and XLSX, which are built the same way: a zip file of XML parts.
//!
//! Every part is read, whether or not the document refers to it.

use std::io::Read;

use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive, ZipFileHeaderRecord, ZipSliceArchive};

use super::format::{HEAD, is_plain_binary};
use super::text::Writer;
use super::{Problem, Reader, Source, within, xml};

const BODY: &str = "word/document.xml";

pub fn read(reader: &mut Reader, source: &Source) -> Result<(), Problem> {
    let archive = ZipArchive::from_slice(source.bytes).map_err(Problem::damaged)?;
    let mut entries = Vec::new();
    for entry in archive.entries() {
        let entry = entry.map_err(Problem::damaged)?;
        entries.push((String::from_utf8_lossy(entry.file_path().as_ref()).into_owned(), entry));
    }
    let has = |name| entries.iter().any(|(path, _)| path == name);
    if has("mimetype") {
        return Err(Problem::UnknownFormat("OpenDocument or EPUB files"));
    } else if !has("[Content_Types].xml") {
        return Err(Problem::Archive);
    }
    // Shorter names come first, so that slide 10 follows slide 9.
    entries.sort_by_cached_key(|(path, _)| (path != BODY, path.len(), path.clone()));

    let (mut writer, mut has_pictures) = (Writer::new(source.place), false);
    for (path, entry) in &entries {
        let head = unpack(&archive, entry, HEAD)?;
        reader.charge(head.len())?;
        if is_plain_binary(path, &head) {
            has_pictures |= path.contains("/media/");
            continue;
        }
        let size = usize::try_from(entry.uncompressed_size_hint()).unwrap_or(usize::MAX);
        reader.charge(size.saturating_sub(head.len()))?;
        let bytes = unpack(&archive, entry, size + 1)?;
        if bytes.len() != size {
            return Err(Problem::damaged(format!("{path} is not of the size that it states")));
        }
        if [".xml", ".rels", ".vml"].iter().any(|extension| path.ends_with(extension)) {
            if let Err(problem) = xml::read(&mut writer, &part_name(path), &bytes) {
                reader.unread(&within(source.place, &format!("part {path}")), problem);
            }
        } else {
            let place = &within(source.place, &part_name(path));
            reader.read(&Source { name: path, bytes: &bytes, place, ..Source::default() });
        }
    }
    let is_only_pictures = has_pictures && !writer.has_body();
    reader.text(writer.finish());
    if is_only_pictures { Err(Problem::OnlyPictures) } else { Ok(()) }
}

/// The first `most` bytes of an entry.
fn unpack(
    archive: &ZipSliceArchive<&[u8]>,
    entry: &ZipFileHeaderRecord,
    most: usize,
) -> Result<Vec<u8>, Problem> {
    if entry.flags().is_encrypted() {
        return Err(Problem::Encrypted);
    }
    let packed = archive.get_entry(entry.wayfinder()).map_err(Problem::damaged)?.data();
    let (mut bytes, most) = (Vec::new(), most as u64);
    let result = match entry.compression_method() {
        CompressionMethod::STORE => packed.take(most).read_to_end(&mut bytes),
        CompressionMethod::DEFLATE => {
            DeflateDecoder::new(packed).take(most).read_to_end(&mut bytes)
        }
        _ => return Err(Problem::damaged("it is compressed in a way that Office does not use")),
    };
    result.map(|_| bytes).map_err(Problem::damaged)
}

/// What a user would call the part at `path`.
fn part_name(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or(path).trim_end_matches(".xml");
    let (kind, number) = file.split_at(file.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    match kind {
        _ if path == BODY => String::new(),
        _ if path.starts_with("docProps/") => "properties".into(),
        "comments" | "footnotes" | "endnotes" | "settings" => kind.into(),
        "header" | "footer" | "slide" | "sheet" | "chart" => format!("{kind} {number}"),
        "notesSlide" => format!("speaker notes {number}"),
        "sharedStrings" => "cells".into(),
        _ => format!("part {path}"),
    }
}
