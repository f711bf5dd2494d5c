//! The text of cut results, kept for a day so that the agent can page through it.

use parchin_core::CallId;
use parchin_core::state::Paged;

use super::{Durability, Store, Txn, params};
use crate::Result;
use crate::page_key::PageKey;
use crate::permit::OpenCall;

/// Reading a page loads only the chunks that it touches.
const CHUNK_BYTES: usize = 128 * 1024;
const LIFETIME_MILLIS: i64 = 24 * 60 * 60 * 1_000;

impl Txn<'_> {
    pub fn keep_pages(&self, open: &OpenCall, text: &str) -> Result<()> {
        self.drop_pages(None)?;
        let (call, expires) = (open.call.number(), self.millis() + LIFETIME_MILLIS);
        // An earlier door has kept all of it, of which this door has seen only a part.
        if self.paged(&open.session, open.call)?.is_some() {
            return Ok(());
        }
        self.execute(
            "INSERT INTO cut_results VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            params![call, open.session, open.charged_tool(), open.turn, text.len(), expires],
        )?;
        let mut start = 0;
        while start < text.len() {
            let end = text.floor_char_boundary(start + CHUNK_BYTES);
            let sealed = open.page_key.map(|key| key.seal(&text[start..end])).transpose()?;
            let params = params![call, start, sealed.as_deref().unwrap_or(&text[start..end])];
            self.execute("INSERT INTO pages VALUES (?1, ?2, ?3)", params)?;
            start = end;
        }
        Ok(())
    }

    pub fn paged(&self, session: &str, call: CallId) -> Result<Option<Paged>> {
        let sql = "SELECT tool, turn FROM cut_results
                   WHERE call = ?1 AND session = ?2 AND expires > ?3";
        self.one(sql, params![call.number(), session, self.millis()], |row| {
            Ok(Paged { tool: row.get(0)?, turn: row.get(1)? })
        })
    }

    /// Whether a session has a cut result that can still be paged.
    pub fn has_pages(&self, session: &str) -> Result<bool> {
        let sql = "SELECT call FROM cut_results WHERE session = ?1 AND expires > ?2 LIMIT 1";
        Ok(self.one(sql, params![session, self.millis()], |row| row.get::<i64>(0))?.is_some())
    }

    /// Up to `length` bytes of a cut result from `offset` on, and the size of all of it. `None` if it is
    /// encrypted, and not under `key`.
    pub(crate) fn page(
        &self,
        (call, key): (CallId, Option<PageKey>),
        offset: usize,
        length: usize,
    ) -> Result<Option<(String, usize)>> {
        let sql = "SELECT bytes FROM cut_results WHERE call = ?1";
        let total: usize = self.one(sql, [call.number()], |row| row.get(0))?.unwrap_or(0);
        let (offset, end) = (offset.min(total), offset.saturating_add(length).min(total));
        let sql = "SELECT start, text FROM pages
                   WHERE call = ?1 AND start >= ?2 AND start < ?3 ORDER BY start";
        let mut page = String::new();
        let opened = self.all(
            sql,
            params![call.number(), offset.saturating_sub(CHUNK_BYTES), end],
            |row| {
                let start: usize = row.get(0)?;
                let Some(chunk) = PageKey::open(key, row.text(1)?) else { return Ok(false) };
                let from = chunk.floor_char_boundary(offset.saturating_sub(start));
                page.push_str(&chunk[from..chunk.floor_char_boundary(end - start).max(from)]);
                Ok(true)
            },
        )?;
        Ok(opened.iter().all(|it| *it).then_some((page, total)))
    }

    /// Deletes the expired pages, and those of `session`.
    pub fn drop_pages(&self, session: Option<&str>) -> Result<()> {
        let sql = "DELETE FROM cut_results WHERE expires <= ?1 OR session = ?2 RETURNING call";
        for call in self.all(sql, params![self.millis(), session], |row| row.get::<i64>(0))? {
            self.execute("DELETE FROM pages WHERE call = ?1", [call])?;
        }
        Ok(())
    }
}

impl Store {
    /// Deletes the content that is kept for a session which nobody can come back to: its pages,
    /// the hashes of its last results, and its open approvals.
    pub fn end_session(&self, session: &str) -> Result<()> {
        self.write(Durability::Written, |txn| {
            txn.execute("DELETE FROM approvals WHERE session = ?1", [session])?;
            txn.forget_pieces(session, i64::MAX)?;
            txn.drop_pages(Some(session))
        })
    }
}
