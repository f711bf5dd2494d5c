//! The few ways in which PostgreSQL's SQL and text differ from SQLite's.

/// What a new schema gets first: its format, and the parts of SQLite's SQL that statements use.
/// PostgreSQL cannot read JSON that spells a zero byte, and no field that is searched has one.
pub(super) const PRELUDE: &str = r"
    CREATE TABLE format (version BIGINT PRIMARY KEY);
    INSERT INTO format VALUES (0);
    CREATE FUNCTION max(BIGINT, BIGINT) RETURNS BIGINT IMMUTABLE LANGUAGE sql
        AS 'SELECT greatest($1, $2)';
    CREATE FUNCTION min(BIGINT, BIGINT) RETURNS BIGINT IMMUTABLE LANGUAGE sql
        AS 'SELECT least($1, $2)';
    CREATE FUNCTION field(TEXT, TEXT) RETURNS TEXT IMMUTABLE LANGUAGE sql
        AS $$ SELECT replace($1, E'\\u0000', E'\\u0001')::json ->> $2 $$;
    CREATE OPERATOR ->> (FUNCTION = field, LEFTARG = TEXT, RIGHTARG = TEXT);";

/// A migration, with PostgreSQL's names for the types. Text sorts by its bytes, as in SQLite.
pub(super) fn migration(sql: &str) -> String {
    let words = [
        (" INTEGER", " BIGINT"),
        (" BLOB", " BYTEA"),
        (" TEXT", " TEXT COLLATE \"C\""),
        (", WITHOUT ROWID", ""),
        (" STRICT", ""),
    ];
    words.iter().fold(sql.into(), |sql, (theirs, ours)| sql.replace(theirs, ours))
}

/// A statement, with `$1` for `?1`.
pub(super) fn statement(sql: &str) -> String {
    sql.replace('?', "$")
}

/// PostgreSQL's text cannot hold a zero byte. This spelling keeps texts distinct and in order.
pub(super) fn escape(text: &str) -> String {
    text.replace('\u{1}', "\u{1}1").replace('\0', "\u{1}0")
}

pub(super) fn unescape(text: &str) -> String {
    text.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}")
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_text_comes_back_and_keeps_its_order(a in "[\\x00\\x01\\x0201]*", b in "[\\x00\\x01\\x0201]*") {
            assert!(!escape(&a).contains('\0'));
            assert_eq!(unescape(&escape(&a)), a);
            assert_eq!(escape(&a).cmp(&escape(&b)), a.cmp(&b));
        }
    }
}
