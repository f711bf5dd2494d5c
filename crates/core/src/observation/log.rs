//! Cutting a log down to its start, its end, and the lines around its errors.
//!
//! A line that repeats is shown once, a very long one loses its middle, and each gap says what it
//! holds. The log is read once to rank its lines; choosing among them then depends on the room alone.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::hash::{DefaultHasher, Hasher};

use parchin_text::{tokens, work};

use super::go_test::GoTests;
use super::log_line::{Rank, meaning, plain};

/// The first words of each mark that stands for a part of a log.
pub const LEFT_OUT: &str = "[parchin: left out";
/// About the bytes of such a mark.
const MARK_BYTES: usize = 56;
/// Only this much of a line is read for its meaning.
const READ_BYTES: usize = 1_000;
/// Of lines that differ only in their numbers, this many are ranked.
const MOST_ALIKE: usize = 3;
const ALL: usize = 2_000;

/// In which order ranked lines get room: the rank, how many of its lines, how many lines before and
/// after each, and the percentage of the room that may be in use after that.
const PLAN: [(Rank, usize, usize, usize, usize); 11] = [
    (Rank::Failure, 16, 0, 0, 90),
    (Rank::Failure, 12, 1, 3, 90),
    (Rank::Error, 4, 0, 0, 90),
    (Rank::Failure, 12, 2, 12, 85),
    (Rank::Failure, ALL, 0, 0, 80),
    (Rank::Failure, ALL, 1, 3, 75),
    (Rank::Error, ALL, 0, 0, 65),
    (Rank::Error, 12, 2, 8, 65),
    (Rank::Trouble, 20, 0, 0, 60),
    (Rank::Failure, 12, 10, 40, 60),
    (Rank::Trouble, 20, 1, 2, 55),
];

/// A text, read as a log. An entry of it is a line, with any repeats of that line that follow.
pub(super) struct Log<'a> {
    text: &'a str,
    /// What ends a line. In a log that is quoted as JSON, that is a backslash and an `n`.
    ending: &'static str,
    /// Where each entry starts, and then the end of the text.
    starts: Vec<usize>,
    /// For each rank, its entries in order.
    ranked: [Vec<usize>; 3],
    /// Whether it reads like a log.
    pub is_plausible: bool,
}

impl<'a> Log<'a> {
    pub fn read(text: &'a str) -> Self {
        work::add(text.len());
        let is_quoted = text.matches(r"\n").count() > 8 * (1 + text.matches('\n').count());
        let ending = if is_quoted { r"\n" } else { "\n" };
        let (starts, ranked) = Default::default();
        let mut log = Self { text, ending, starts, ranked, is_plausible: false };
        log.find_entries();
        log.rank_entries();
        log
    }

    pub fn has_failure(&self) -> bool {
        !self.ranked[Rank::Failure as usize].is_empty()
    }

    pub fn has_error(&self) -> bool {
        self.has_failure() || !self.ranked[Rank::Error as usize].is_empty()
    }

    /// An excerpt of at most `limit` tokens. If the log is `offset` bytes into a text that can be
    /// paged, each gap says where it is in that.
    pub fn within_tokens(&self, limit: u64, offset: Option<usize>) -> String {
        let start = tokens::head(self.text, limit);
        let mut room = start.len();
        for _ in 0..8 {
            let excerpt = self.within_bytes(room, offset);
            let tokens = tokens::count(&excerpt);
            if tokens <= limit {
                return excerpt;
            }
            room = (room.min(excerpt.len()) as f64 * limit as f64 / tokens as f64 * 0.96) as usize;
        }
        start.into()
    }

    /// An excerpt of about `room` bytes.
    pub fn within_bytes(&self, room: usize, offset: Option<usize>) -> String {
        let entries = self.starts.len() - 1;
        let longest = (room / entries.clamp(1, 10)).saturating_sub(MARK_BYTES).max(room.min(160));
        let mut choice = Choice { log: self, longest, kept: BTreeSet::new(), used: MARK_BYTES };
        let share = |percent: usize| room * percent / 100;
        choice.take_all((0..entries).rev().take(1).chain(0..entries.min(1)), room);
        choice.take_all((0..entries).rev(), share(10));
        for (rank, most, before, after, percent) in PLAN {
            for entry in first_and_last(&self.ranked[rank as usize], most) {
                let is_news = |entry: &usize| !meaning(&self.plain(*entry).0).is_pass;
                if choice.take(entry, share(percent)) {
                    let later = (entry + 1..entries).take(after);
                    choice.take_all(later.take_while(is_news), share(percent));
                    let earlier = (0..entry).rev().take(before);
                    choice.take_all(earlier.take_while(is_news), share(percent));
                }
            }
        }
        choice.take_all(0..entries, choice.used + room.saturating_sub(choice.used) * 2 / 5);
        choice.take_all((0..entries).rev(), room);
        choice.write(offset)
    }

    fn find_entries(&mut self) {
        // The run of repeats that is under way: its line, its entry, and the bytes that folding it saves.
        let (mut repeated, mut entry, mut saved) = (None, 0, 0);
        let mut at = 0;
        for line in self.text.split_inclusive(self.ending) {
            let said = Some(plain(line.strip_suffix(self.ending).unwrap_or(line)).0);
            if said == repeated {
                saved += line.len();
            } else {
                (repeated, entry, saved) = (said, self.starts.len(), 0);
            }
            match saved > 2 * MARK_BYTES {
                true => self.starts.truncate(entry + 1),
                false => self.starts.push(at),
            }
            at += line.len();
        }
        self.starts.push(at);
    }

    fn rank_entries(&mut self) {
        let entries = self.starts.len() - 1;
        let (mut alike, mut go, mut routine) = (HashMap::new(), GoTests::of(self.text), 0);
        for entry in 0..entries {
            let (line, has_time) = self.plain(entry);
            let meaning = meaning(&line);
            self.is_plausible |= meaning.is_verdict;
            routine += usize::from(has_time || meaning.is_routine);
            let is_new_message = go.is_new_message(entry, &line);
            let Some(rank) = meaning.rank.or(is_new_message.then_some(Rank::Failure)) else {
                continue;
            };
            let seen = alike.entry(shape(&line)).or_insert(0);
            *seen += 1;
            // Each failed test has a name of its own, though that may differ only in a number.
            if *seen > MOST_ALIKE && rank != Rank::Failure && !is_new_message {
                continue;
            }
            let rank = if go.heading.is_some() { Rank::Failure } else { rank };
            let ranked = &mut self.ranked[rank as usize];
            ranked.extend(go.heading.filter(|it| *it < entry && ranked.last() < Some(it)));
            ranked.push(entry);
        }
        self.is_plausible |= routine >= 5 && routine * 4 >= entries;
    }

    fn whole(&self, entry: usize) -> &'a str {
        &self.text[self.starts[entry]..self.starts[entry + 1]]
    }

    /// The line of an entry, without its ending.
    fn line(&self, entry: usize) -> &'a str {
        let line = self.whole(entry).split(self.ending).next().unwrap_or_default();
        work::add(line.len() + 1);
        line
    }

    fn plain(&self, entry: usize) -> (Cow<'a, str>, bool) {
        let line = self.line(entry);
        plain(&line[..line.floor_char_boundary(READ_BYTES)])
    }
}

/// The entries that an excerpt has so far.
struct Choice<'a> {
    log: &'a Log<'a>,
    /// The most bytes that are shown of one line.
    longest: usize,
    kept: BTreeSet<usize>,
    used: usize,
}

impl Choice<'_> {
    /// Keeps an entry, unless more than `ceiling` bytes would then be in use.
    fn take(&mut self, entry: usize, ceiling: usize) -> bool {
        work::add(1);
        if self.kept.contains(&entry) {
            return true;
        }
        let (line, whole) = (self.log.line(entry).len(), self.log.whole(entry).len());
        let is_joined = self.kept.contains(&(entry + 1))
            || entry.checked_sub(1).is_none_or(|before| self.kept.contains(&before))
            || entry + 2 == self.log.starts.len();
        let marks = [line > self.longest, whole > line + 2, !is_joined];
        let cost = line.min(self.longest) + 1 + MARK_BYTES * marks.iter().filter(|it| **it).count();
        let fits = self.used + cost <= ceiling;
        if fits {
            self.kept.insert(entry);
            self.used += cost;
        }
        fits
    }

    /// Keeps entries up to the first that does not fit.
    fn take_all(&mut self, mut entries: impl Iterator<Item = usize>, ceiling: usize) {
        entries.all(|entry| self.take(entry, ceiling));
    }

    fn write(&self, offset: Option<usize>) -> String {
        let Log { text, ending, starts, .. } = self.log;
        let (mut excerpt, mut written) = (String::new(), 0);
        let from = |at: usize| offset.map(|it| format!(", from offset {}", it + at));
        for &entry in self.kept.iter().chain([&(starts.len() - 1)]) {
            let gap = &text[written..starts[entry]];
            work::add(gap.len());
            if gap.len() > MARK_BYTES / 2 {
                let lines = gap.split_inclusive(ending).count();
                let (plural, from) = (if lines == 1 { "" } else { "s" }, from(written));
                let from = from.unwrap_or_default();
                let _ = write!(excerpt, "{LEFT_OUT} {lines} line{plural}{from}]{ending}");
            } else {
                excerpt.push_str(gap);
            }
            let Some(end) = starts.get(entry + 1) else { break };
            let (line, whole) = (self.log.line(entry), self.log.whole(entry));
            if line.len() > self.longest + MARK_BYTES {
                let head = line.floor_char_boundary(self.longest * 2 / 3);
                let tail = line.ceil_char_boundary(line.len() - self.longest / 3);
                let (bytes, from) = (tail - head, from(starts[entry] + head).unwrap_or_default());
                let (head, tail) = (&line[..head], &line[tail..]);
                let _ = write!(excerpt, "{head} {LEFT_OUT} {bytes} bytes{from}] {tail}");
            } else {
                excerpt.push_str(line);
            }
            match whole.split_inclusive(ending).count() - 1 {
                0 => excerpt.push_str(&whole[line.len()..]),
                more => {
                    _ = write!(excerpt, "{ending}{LEFT_OUT} {more} repeats of that line]{ending}")
                }
            }
            written = *end;
        }
        excerpt
    }
}

/// Up to `most` entries: the first failure is often the cause of the rest, and the last are the summary.
fn first_and_last(entries: &[usize], most: usize) -> impl Iterator<Item = usize> {
    let from_both_ends = entries.iter().zip(entries.iter().rev());
    from_both_ends.flat_map(|(first, last)| [*first, *last]).take(most.min(entries.len()))
}

/// A hash that lines share if they differ only in their numbers and ids.
fn shape(line: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    let words = line.split(|c: char| !c.is_alphanumeric());
    let words = words.filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
    words.for_each(|word| hasher.write(word.as_bytes()));
    hasher.finish()
}
