//! Follows a page's drawing operators to find each glyph and where it stands (ISO 32000-1, 9.4).
//!
//! Colour, clipping, layers and the rendering mode are ignored, so hidden text is read like any.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ptr;
use std::rc::Rc;

use lopdf::content::{Content, Operation};
use lopdf::{Dictionary, Document, Object, ObjectId, Stream};

use super::font::Font;
use super::layout::Glyph;
use super::{Problem, Reader, dictionary, get, number, text_string, unpack_charged};

const MAX_PAGE_TEXT: usize = 1 << 20;
const MAX_NESTING: usize = 256;
/// A scan may carry a page number or a scanner's stamp as text, but no more than this.
const STAMP: usize = 50;
/// This many unknown glyphs in a row may be words. Fewer are bullets or mathematical signs.
const UNKNOWN_RUN: usize = 16;
/// lopdf stops without an error at what it cannot parse, so this operator marks the true end.
const END: &str = "parchinEnd";

#[derive(Clone, Copy)]
struct Matrix([f64; 6]);

impl Matrix {
    const IDENTITY: Self = Self::shift(0.0, 0.0);

    const fn shift(x: f64, y: f64) -> Self {
        Matrix([1.0, 0.0, 0.0, 1.0, x, y])
    }

    fn then(self, Matrix([g, h, i, j, k, l]): Self) -> Self {
        let [a, b, c, d, e, f] = self.0;
        let [x, y] = [e * g + f * i + k, e * h + f * j + l];
        Matrix([a * g + b * i, a * h + b * j, c * g + d * i, c * h + d * j, x, y])
    }
}

/// What `q` saves, and the text's position.
#[derive(Clone)]
struct State<'a> {
    transform: Matrix,
    font: Option<Rc<Font<'a>>>,
    size: f64,
    letter_spacing: f64,
    word_spacing: f64,
    stretch: f64,
    leading: f64,
    line: Matrix,
    cursor: Matrix,
}

impl State<'_> {
    fn new() -> Self {
        State {
            transform: Matrix::IDENTITY,
            font: None,
            size: 1.0,
            letter_spacing: 0.0,
            word_spacing: 0.0,
            stretch: 1.0,
            leading: 0.0,
            line: Matrix::IDENTITY,
            cursor: Matrix::IDENTITY,
        }
    }

    fn start_line(&mut self, line: Matrix) {
        (self.line, self.cursor) = (line, line);
    }

    fn move_line(&mut self, x: f64, y: f64) {
        self.start_line(Matrix::shift(x, y).then(self.line));
    }

    fn advance(&mut self, distance: f64) {
        self.cursor = Matrix::shift(distance * self.stretch, 0.0).then(self.cursor);
    }
}

/// What has been drawn on one page.
#[derive(Default)]
struct Canvas {
    glyphs: Vec<Glyph>,
    text_length: usize,
    picture_area: f64,
    /// Each form is drawn once, so forms that draw each other come to an end.
    forms: HashSet<ObjectId>,
}

pub struct Interpreter<'a, 'r, 'take> {
    pdf: &'a Document,
    reader: &'r mut Reader<'take>,
    fonts: HashMap<*const Dictionary, Rc<Font<'a>>>,
    /// The forms that have been drawn, and whether each added anything to its page.
    forms: HashMap<ObjectId, bool>,
    canvas: Canvas,
    depth: usize,
}

impl<'a, 'r, 'take> Interpreter<'a, 'r, 'take> {
    pub fn new(pdf: &'a Document, reader: &'r mut Reader<'take>) -> Self {
        let (fonts, forms, canvas) = Default::default();
        Interpreter { pdf, reader, fonts, forms, canvas, depth: 0 }
    }

    /// A page's glyphs, and why they may not be all that it says. An error ends the document.
    pub fn page(&mut self, id: ObjectId) -> Result<(Vec<Glyph>, Option<Problem>), Problem> {
        let pdf = self.pdf;
        let inherited = |key| {
            let parent = |node: &&'a Dictionary| dictionary(pdf, node, "Parent");
            let nodes = std::iter::successors(pdf.get_dictionary(id).ok(), parent);
            nodes.take(MAX_NESTING).find_map(|node| get(pdf, node, key))
        };
        let damage = split_damage(self.draw_page(id, inherited("Resources")))?;
        let Canvas { glyphs, picture_area, .. } = std::mem::take(&mut self.canvas);

        let corners = inherited("MediaBox").and_then(|it| numbers(pdf, it.as_array().ok()?));
        let page_area = corners.map_or(0.0, |[x, y, right, top]| ((right - x) * (top - y)).abs());
        let inked = || glyphs.iter().filter(|glyph| glyph.text.as_deref() != Some(" "));
        let known = inked().filter(|glyph| glyph.text.is_some()).count();
        let unknown_run = inked().scan(0, |run, glyph| {
            *run = if glyph.text.is_none() && glyph.actual.is_none() { *run + 1 } else { 0 };
            Some(*run)
        });
        let is_scan =
            picture_area > 0.0 && (known == 0 || known < STAMP && picture_area > page_area / 2.0);
        let problem = if unknown_run.max() >= Some(UNKNOWN_RUN)
            || inked().count() > 2 * known + UNKNOWN_RUN
        {
            Some(Problem::UnknownLetters)
        } else {
            is_scan.then_some(Problem::OnlyPictures)
        };
        Ok((glyphs, damage.or(problem)))
    }

    /// The glyphs of `stream`, if it is a form or a pattern that no page has drawn.
    pub fn unused_form(&mut self, id: ObjectId, stream: &'a Stream) -> Result<Vec<Glyph>, Problem> {
        if stream.dict.has(b"BBox")
            && !stream.dict.has(b"ShadingType")
            && !self.forms.contains_key(&id)
        {
            let fields =
                self.pdf.catalog().ok().and_then(|it| dictionary(self.pdf, it, "AcroForm"));
            let resources = fields.and_then(|fields| dictionary(self.pdf, fields, "DR"));
            // What no page draws may well be broken, and is read as far as it goes.
            split_damage(self.draw_form(id, stream, resources, State::new()))?;
        }
        Ok(std::mem::take(&mut self.canvas).glyphs)
    }

    fn draw_page(&mut self, id: ObjectId, resources: Option<&'a Object>) -> Result<(), Problem> {
        let mut content = Vec::new();
        for id in self.pdf.get_page_contents(id) {
            let stream = self.pdf.get_object(id).and_then(Object::as_stream);
            content.extend(unpack_charged(self.reader, stream.map_err(Problem::damaged)?)?);
            content.push(b'\n');
        }
        self.draw(content, resources.and_then(|it| it.as_dict().ok()), State::new())
    }

    fn draw_form(
        &mut self,
        id: ObjectId,
        form: &'a Stream,
        resources: Option<&'a Dictionary>,
        mut state: State<'a>,
    ) -> Result<(), Problem> {
        if self.forms.get(&id) == Some(&false) || !self.canvas.forms.insert(id) {
            return Ok(());
        } else if self.depth >= MAX_NESTING {
            return Err(Problem::TooMany(MAX_NESTING, "levels of drawings"));
        }
        let matrix = get(self.pdf, &form.dict, "Matrix").and_then(|it| it.as_array().ok());
        if let Some(matrix) = matrix.and_then(|it| numbers(self.pdf, it)) {
            state.transform = Matrix(matrix).then(state.transform);
        }
        let content = unpack_charged(self.reader, form)?;
        let before = (self.canvas.glyphs.len(), self.canvas.picture_area);
        self.depth += 1;
        let own = dictionary(self.pdf, &form.dict, "Resources");
        let result = self.draw(content, own.or(resources), state);
        self.depth -= 1;
        self.forms.insert(id, before != (self.canvas.glyphs.len(), self.canvas.picture_area));
        result
    }

    fn draw(
        &mut self,
        mut content: Vec<u8>,
        resources: Option<&'a Dictionary>,
        mut state: State<'a>,
    ) -> Result<(), Problem> {
        let pdf = self.pdf;
        let resource = |kind, name: &[u8]| dictionary(pdf, resources?, kind)?.get(name).ok();
        let (mut saved, mut spans, mut has_ended) = (Vec::new(), Vec::new(), false);
        content.extend(format!("\n{END}").bytes());
        for operation in Content::decode_iter(&content) {
            let Operation { operator, operands } = operation.map_err(Problem::damaged)?;
            has_ended = operator == END;
            let last = operands.last().and_then(|it| number(pdf, it)).unwrap_or(0.0);
            match (&*operator, &operands[..]) {
                ("q", _) if saved.len() < MAX_NESTING => saved.push(state.clone()),
                ("Q", _) => state = saved.pop().unwrap_or(state),
                ("cm", _) => {
                    let matrix = numbers(pdf, &operands).map_or(Matrix::IDENTITY, Matrix);
                    state.transform = matrix.then(state.transform);
                }
                ("BT" | "Tm", _) => {
                    state.start_line(numbers(pdf, &operands).map_or(Matrix::IDENTITY, Matrix));
                }
                ("Td" | "TD", [x, _]) => {
                    state.leading = if operator == "TD" { -last } else { state.leading };
                    state.move_line(number(pdf, x).unwrap_or(0.0), last);
                }
                ("T*", _) => state.move_line(0.0, -state.leading),
                ("TL", _) => state.leading = last,
                ("Tc", _) => state.letter_spacing = last,
                ("Tw", _) => state.word_spacing = last,
                ("Tz", _) => state.stretch = last / 100.0,
                ("Tf", [Object::Name(name), _]) => {
                    (state.font, state.size) = (self.font(resource("Font", name))?, last);
                }
                ("Tj", _) => self.show(&operands, &mut state)?,
                ("TJ", [.., Object::Array(items)]) => self.show(items, &mut state)?,
                ("'" | "\"", [.., text]) => {
                    state.move_line(0.0, -state.leading);
                    self.show(std::slice::from_ref(text), &mut state)?;
                }
                ("BMC" | "BDC", [.., properties]) if spans.len() < MAX_NESTING => {
                    let string =
                        |key: &[u8]| properties.as_dict().ok()?.get(key).ok()?.as_str().ok();
                    let actual = string(b"ActualText").map(text_string);
                    spans.push((self.canvas.glyphs.len(), actual));
                }
                ("EMC", _) => {
                    if let Some((start, Some(actual))) = spans.pop() {
                        self.replace(start, actual);
                    }
                }
                ("BI", _) => self.canvas.picture_area += area(state.transform),
                ("Do", [Object::Name(name)]) => {
                    let object = resource("XObject", name).and_then(|it| pdf.dereference(it).ok());
                    let Some((Some(id), Object::Stream(stream))) = object else { continue };
                    match get(pdf, &stream.dict, "Subtype").and_then(|it| it.as_name().ok()) {
                        Some(b"Image") => self.canvas.picture_area += area(state.transform),
                        _ => self.draw_form(id, stream, resources, state.clone())?,
                    }
                }
                _ => {}
            }
        }
        if has_ended { Ok(()) } else { Err(Problem::damaged("its content cannot be parsed")) }
    }

    fn font(&mut self, font: Option<&'a Object>) -> Result<Option<Rc<Font<'a>>>, Problem> {
        let Some(entries) = font.and_then(|it| self.pdf.dereference(it).ok()?.1.as_dict().ok())
        else {
            return Ok(None);
        };
        let font = match self.fonts.entry(ptr::from_ref(entries)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                if let Some(Object::Stream(map)) = get(self.pdf, entries, "ToUnicode") {
                    split_damage(unpack_charged(self.reader, map).map(drop))?;
                }
                let font = Font::new(self.pdf, entries);
                self.reader.charge(font.size())?;
                unknown.insert(Rc::new(font))
            }
        };
        Ok(Some(font.clone()))
    }

    /// Draws strings, and moves the cursor by the numbers between them.
    fn show(&mut self, items: &[Object], state: &mut State<'a>) -> Result<(), Problem> {
        let font = state.font.clone();
        for item in items {
            let Object::String(codes, _) = item else {
                state.advance(-number(self.pdf, item).unwrap_or(0.0) * 0.001 * state.size);
                continue;
            };
            for code in codes.chunks(font.as_ref().map_or(1, |font| font.code_length)) {
                let text = font.as_ref().and_then(|font| font.text(code));
                let length = text.as_ref().map_or(1, String::len);
                self.reader.charge(length)?;
                self.canvas.text_length += length;
                if self.canvas.text_length > MAX_PAGE_TEXT {
                    return Err(Problem::TooMany(MAX_PAGE_TEXT, "bytes of text on one page"));
                }
                let width = font.as_ref().map_or(0.5, |font| font.width(code)) * state.size;
                let [a, b, c, d, x, y] = state.cursor.then(state.transform).0;
                let (sin, cos) = b.atan2(a).sin_cos();
                let scale = a.hypot(b) * state.stretch;
                self.canvas.glyphs.push(Glyph {
                    text,
                    actual: None,
                    start: x * cos + y * sin,
                    width: width * scale,
                    spacing: state.letter_spacing * scale,
                    baseline: y * cos - x * sin,
                    size: (state.size * c.hypot(d)).abs(),
                });
                let word_spacing = if code == b" " { state.word_spacing } else { 0.0 };
                state.advance(width + state.letter_spacing + word_spacing);
            }
        }
        Ok(())
    }

    /// Gives the glyphs from `start` on the text that the document says they stand for.
    fn replace(&mut self, start: usize, actual: String) {
        if start == self.canvas.glyphs.len() {
            self.canvas.glyphs.push(Glyph::default());
        }
        let mut actual = Some(actual);
        for glyph in &mut self.canvas.glyphs[start..] {
            glyph.actual = Some(actual.take().unwrap_or_default());
        }
    }
}

/// Sets damage, which spoils one page, apart from a passed limit, which ends the document.
fn split_damage(result: Result<(), Problem>) -> Result<Option<Problem>, Problem> {
    match result {
        Err(damage @ Problem::Damaged(_)) => Ok(Some(damage)),
        other => other.map(|()| None),
    }
}

fn numbers<const N: usize>(pdf: &Document, items: &[Object]) -> Option<[f64; N]> {
    items.iter().map(|item| number(pdf, item)).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// The area of a picture, which fills the unit square.
fn area(Matrix([a, b, c, d, ..]): Matrix) -> f64 {
    (a * d - b * c).abs()
}
