-- Times are milliseconds since 1970. Digests are keyed with `meta.key`.

CREATE TABLE meta (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) STRICT, WITHOUT ROWID;

-- The audit log. Each hash covers its record and the hash before it.
CREATE TABLE records (
    seq     INTEGER PRIMARY KEY,
    at      INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    session TEXT,
    call    INTEGER,
    tool    TEXT,
    details TEXT NOT NULL,
    hash    BLOB NOT NULL
) STRICT;
CREATE INDEX records_by_session ON records (session, seq);

CREATE TABLE sessions (
    id           TEXT PRIMARY KEY,
    caller       TEXT NOT NULL,
    project      TEXT NOT NULL,
    started      INTEGER NOT NULL,
    seen         INTEGER NOT NULL,
    turn         INTEGER NOT NULL,
    -- Whether the host counts turns. If not, each call is one.
    host_turns   INTEGER NOT NULL,
    observed     INTEGER NOT NULL DEFAULT 0,
    token_limit  INTEGER NOT NULL,
    extension    INTEGER NOT NULL DEFAULT 0,
    last_call    BLOB,
    last_outcome BLOB,
    repeats      INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

-- Only for tools that have a budget of their own.
CREATE TABLE tool_budgets (
    session     TEXT NOT NULL,
    tool        TEXT NOT NULL,
    observed    INTEGER NOT NULL,
    token_limit INTEGER NOT NULL,
    extension   INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (session, tool)
) STRICT, WITHOUT ROWID;

-- Permitted calls that have not been settled yet.
CREATE TABLE open_calls (
    id      INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    ticket  TEXT NOT NULL
) STRICT;

CREATE TABLE approvals (
    call     INTEGER PRIMARY KEY,
    session  TEXT NOT NULL,
    tool     TEXT NOT NULL,
    -- Of the tool, the arguments, and the files that they lead to.
    digest   BLOB NOT NULL,
    state    TEXT NOT NULL CHECK (state IN ('pending', 'approved', 'rejected')),
    asked    INTEGER NOT NULL,
    expires  INTEGER NOT NULL,
    -- What the person is shown. The row is deleted once it is used or has expired.
    request  TEXT NOT NULL,
    approver TEXT,
    message  TEXT,
    UNIQUE (session, digest)
) STRICT;

-- When the agent last read or wrote each file.
CREATE TABLE sightings (
    session TEXT NOT NULL,
    -- A hash, since a path can be longer than PostgreSQL lets a key be.
    path    BLOB NOT NULL,
    turn    INTEGER NOT NULL,
    stamp   BLOB NOT NULL,
    PRIMARY KEY (session, path)
) STRICT, WITHOUT ROWID;

-- The screened text of cut results, in chunks that start at the byte `start`.
CREATE TABLE pages (
    call    INTEGER NOT NULL,
    start   INTEGER NOT NULL,
    text    TEXT NOT NULL,
    PRIMARY KEY (call, start)
) STRICT;

CREATE TABLE cut_results (
    call    INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    tool    TEXT NOT NULL,
    turn    INTEGER NOT NULL,
    bytes   INTEGER NOT NULL,
    expires INTEGER NOT NULL
) STRICT;

-- Digests of the secrets that were redacted from a session's results.
CREATE TABLE secrets (
    session TEXT NOT NULL,
    digest  BLOB NOT NULL,
    PRIMARY KEY (session, digest)
) STRICT, WITHOUT ROWID;

CREATE TABLE policies (
    -- The number of the log's record of it.
    id      INTEGER PRIMARY KEY,
    project TEXT NOT NULL,
    file    TEXT NOT NULL,
    text    TEXT NOT NULL,
    at      INTEGER NOT NULL,
    author  TEXT NOT NULL
) STRICT;
CREATE INDEX policies_by_project ON policies (project, id);
