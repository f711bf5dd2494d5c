//! A PDF: the text of its pages, whatever its colour, size or position, and its annotations, form
//! fields, bookmarks, metadata and attached files.

mod content;
mod font;
mod layout;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use encoding_rs::WINDOWS_1252;
use lopdf::{DecompressError, Dictionary, Document, LoadOptions, Object, ObjectId, Stream};

use self::content::Interpreter;
use super::charset::{self, Legible};
use super::text::{BLANK_LINE, Unit, Writer};
use super::{MAX_UNPACKED, Problem, Reader, Source, within, xml};

/// Parsed objects take many times the room of their source, so they have a lower limit.
const MAX_PACKED_OBJECTS: usize = 32 << 20;
/// Keys whose strings are keys, signatures, colours, dates and font data.
const WORDLESS_KEYS: &str = "ID O U OE UE Perms Cert CheckSum ColorSpace CS Lookup DA DS CharSet \
    Panose CreationDate ModDate FontFamily";

pub fn read(reader: &mut Reader, source: &Source) -> Result<(), Problem> {
    let pdf = load(source.bytes)?;
    let mut writer = Writer::new(source.place);
    let result = read_pages(reader, &pdf, &mut writer, source.place)
        .and_then(|()| read_objects(reader, &pdf, &mut writer, source.place));
    reader.text(writer.finish());
    result
}

fn load(bytes: &[u8]) -> Result<Document, Problem> {
    // lopdf limits each stream of objects but not their sum, and its filter can hold no state.
    thread_local!(static UNPACKED: Cell<usize> = const { Cell::new(0) });
    fn count(id: ObjectId, object: &mut Object) -> Option<(ObjectId, Object)> {
        if let Object::Stream(stream) = object
            && stream.dict.has_type(b"ObjStm")
        {
            let left = MAX_PACKED_OBJECTS.checked_sub(UNPACKED.get())?;
            let size = match unpack(stream, left) {
                Err(Problem::TooLarge(_)) => left + 1,
                other => other.map_or(0, |bytes| bytes.len()),
            };
            UNPACKED.set(UNPACKED.get() + size);
        }
        (UNPACKED.get() <= MAX_PACKED_OBJECTS).then(|| (id, object.clone()))
    }

    UNPACKED.set(0);
    let max_decompressed_size = Some(MAX_PACKED_OBJECTS);
    let options = LoadOptions { filter: Some(count), max_decompressed_size, ..Default::default() };
    match Document::load_mem_with_options(bytes, options) {
        _ if UNPACKED.get() > MAX_PACKED_OBJECTS => Err(Problem::TooLarge(MAX_PACKED_OBJECTS)),
        // One that opens with no password has been decrypted by now.
        Ok(pdf) if pdf.is_encrypted() && !pdf.was_encrypted() => Err(Problem::Encrypted),
        Ok(pdf) => Ok(pdf),
        Err(lopdf::Error::InvalidPassword | lopdf::Error::Decryption(_)) => Err(Problem::Encrypted),
        Err(error) => Err(Problem::damaged(error)),
    }
}

fn read_pages(
    reader: &mut Reader,
    pdf: &Document,
    writer: &mut Writer,
    place: &str,
) -> Result<(), Problem> {
    let pages = pdf.get_pages();
    let tree = pdf.catalog().ok().and_then(|catalog| dictionary(pdf, catalog, "Pages"));
    let stated = tree.and_then(|tree| get(pdf, tree, "Count")?.as_i64().ok());
    if pages.is_empty() || stated.is_some_and(|stated| stated > pages.len() as i64) {
        reader.unread(place, Problem::damaged("pages are missing"));
    }

    let mut interpreter = Interpreter::new(pdf, reader);
    // The pages that have each problem, so that a scanned book is one error.
    let mut problems: Vec<(Problem, Vec<u32>)> = Vec::new();
    for (&number, &id) in &pages {
        let (glyphs, problem) = interpreter.page(id)?;
        let origin = writer.part(&format!("page {number}"), Unit::Line);
        layout::write(writer, origin, &glyphs);
        let Some(problem) = problem else { continue };
        match problems.iter_mut().find(|(known, _)| known.to_string() == problem.to_string()) {
            Some((_, numbers)) => numbers.push(number),
            None => problems.push((problem, vec![number])),
        }
    }
    if problems.is_empty() && !pages.is_empty() && !writer.has_body() {
        problems.push((Problem::OnlyPictures, pages.keys().copied().collect()));
    }

    // Annotations and form fields draw their own text, and so can an object that no page uses.
    let owners = annotations(pdf);
    for (id, object) in &pdf.objects {
        let Object::Stream(stream) = object else { continue };
        let glyphs = interpreter.unused_form(*id, stream)?;
        if !glyphs.is_empty() {
            let name = owners.get(id).cloned().unwrap_or_else(|| format!("object {}", id.0));
            let origin = writer.part(&name, Unit::None);
            writer.separate(BLANK_LINE);
            layout::write(writer, origin, &glyphs);
        }
    }
    for (problem, numbers) in problems {
        let pages = if numbers.len() == pages.len() { String::new() } else { name_pages(&numbers) };
        reader.unread(&within(place, &pages), problem);
    }
    Ok(())
}

/// Such as `pages 2-5, 9`.
fn name_pages(numbers: &[u32]) -> String {
    let ranges = numbers.chunk_by(|a, b| a + 1 == *b).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    });
    let noun = if numbers.len() == 1 { "page" } else { "pages" };
    format!("{noun} {}", ranges.collect::<Vec<_>>().join(", "))
}

/// The names of the objects that are a page's annotations, or their appearances.
fn annotations(pdf: &Document) -> HashMap<ObjectId, String> {
    let mut names = HashMap::new();
    for (number, id) in pdf.get_pages() {
        let name = format!("page {number}, annotation");
        // An annotation may be written inside its page, or inside the page's list.
        names.insert(id, name.clone());
        let Ok(page) = pdf.get_dictionary(id) else { continue };
        let list = get(pdf, page, "Annots").and_then(|list| list.as_array().ok());
        for entry in list.into_iter().flatten().chain(page.get(b"Annots")) {
            let annotation = pdf.dereference(entry).and_then(|(_, it)| it.as_dict()).ok();
            let appearance = annotation.and_then(|it| dictionary(pdf, it, "AP")?.get(b"N").ok());
            let ids = [Some(entry), appearance].map(|it| it?.as_reference().ok());
            names.extend(ids.into_iter().flatten().map(|id| (id, name.clone())));
        }
    }
    names
}

/// Reads every string of every object, and the streams that hold metadata, scripts or files.
fn read_objects(
    reader: &mut Reader,
    pdf: &Document,
    writer: &mut Writer,
    place: &str,
) -> Result<(), Problem> {
    let mut names = annotations(pdf);
    if let Ok(id) = pdf.trailer.get(b"Info").and_then(Object::as_reference) {
        names.insert(id, "metadata".into());
    }
    let mut pending: Vec<(Option<ObjectId>, &[u8], &Object)> = Vec::new();
    pending.extend(pdf.trailer.get(b"Info").map(|info| (None, &b""[..], info)));
    pending.extend(pdf.objects.iter().rev().map(|(id, object)| (Some(*id), &b""[..], object)));
    let mut seen_streams = HashSet::new();
    while let Some((id, key, object)) = pending.pop() {
        let name = || {
            let owner = match (id.and_then(|id| names.get(&id)), key, id) {
                (Some(name), ..) => name.clone(),
                (_, b"Title", _) => "bookmark".into(),
                (_, b"Alt" | b"ActualText", _) => "alt text".into(),
                (_, b"V" | b"DV" | b"TU", _) => "form field".into(),
                (.., Some((number, _))) => format!("object {number}"),
                (.., None) => "metadata".into(),
            };
            format!("{owner} {}", String::from_utf8_lossy(key)).trim_end().to_owned()
        };
        let entries = match object {
            Object::Dictionary(entries) => entries,
            Object::Stream(stream) => &stream.dict,
            Object::Array(items) => {
                pending.extend(items.iter().map(|item| (id, key, item)));
                continue;
            }
            Object::String(bytes, _) => {
                if !WORDLESS_KEYS.split(' ').any(|wordless| wordless.as_bytes() == key) {
                    writer.named_note(&name(), &text_string(bytes));
                }
                continue;
            }
            Object::Reference(target)
                if matches!(key, b"Metadata" | b"XFA" | b"JS" | b"RC" | b"V") =>
            {
                let Ok(Object::Stream(stream)) = pdf.get_object(*target) else { continue };
                if seen_streams.insert(*target) {
                    let bytes = unpack_charged(reader, stream)?;
                    // A form's XML comes in fragments, which are then read as they are.
                    if key != b"Metadata" || xml::read(writer, "metadata", &bytes).is_err() {
                        writer.named_note(&name(), &text_string(&bytes));
                    }
                }
                continue;
            }
            _ => continue,
        };
        // A signature's `Contents` is the signature.
        if !entries.has(b"ByteRange") {
            pending.extend(entries.iter().map(|(key, value)| (id, &key[..], value)));
        }
        for (_, file) in dictionary(pdf, entries, "EF").into_iter().flatten() {
            let Ok((Some(id), Object::Stream(stream))) = pdf.dereference(file) else { continue };
            if seen_streams.insert(id) {
                let name = ["UF", "F"].iter().find_map(|key| get(pdf, entries, key)?.as_str().ok());
                let name = &text_string(name.unwrap_or_default());
                let place = &within(place, &format!("attachment {name}"));
                let bytes = &unpack_charged(reader, stream)?;
                reader.read(&Source { name, bytes, place, ..Source::default() });
            }
        }
    }
    Ok(())
}

/// A string that is not drawn on a page. PDF's own encoding has the letters of Windows-1252.
fn text_string(bytes: &[u8]) -> String {
    let (text, _, legible) = charset::decode(bytes, WINDOWS_1252);
    let has_words = legible != Legible::None || text.matches(' ').count() * 20 > text.len();
    if has_words { text.into_owned() } else { String::new() }
}

fn unpack(stream: &Stream, most: usize) -> Result<Vec<u8>, Problem> {
    stream.get_plain_content_with_limit(most).map_err(|error| match error {
        lopdf::Error::Decompress(DecompressError::MemoryLimitExceeded { .. }) => {
            Problem::TooLarge(MAX_UNPACKED)
        }
        error => Problem::damaged(error),
    })
}

fn unpack_charged(reader: &mut Reader, stream: &Stream) -> Result<Vec<u8>, Problem> {
    let bytes = unpack(stream, reader.allowance);
    if matches!(bytes, Err(Problem::TooLarge(_))) {
        reader.allowance = 0;
    }
    bytes.and_then(|bytes| reader.charge(bytes.len()).map(|()| bytes))
}

fn get<'a>(pdf: &'a Document, entries: &'a Dictionary, key: &str) -> Option<&'a Object> {
    entries.get_deref(key.as_bytes(), pdf).ok()
}

fn dictionary<'a>(pdf: &'a Document, entries: &'a Dictionary, key: &str) -> Option<&'a Dictionary> {
    get(pdf, entries, key)?.as_dict().ok()
}

fn number(pdf: &Document, object: &Object) -> Option<f64> {
    pdf.dereference(object).ok()?.1.as_float_f64().ok()
}
