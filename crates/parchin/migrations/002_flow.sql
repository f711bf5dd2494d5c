-- Flow control. A sub-agent shares its root session's rows, so `root` is a session's key.

CREATE TABLE subagents (
    session TEXT PRIMARY KEY,
    root    TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE labels (
    root     TEXT PRIMARY KEY,
    -- The tool and turn, as JSON, of the first result that set each label.
    tainted  TEXT,
    secret   TEXT,
    released INTEGER NOT NULL DEFAULT 0,
    spent    TEXT NOT NULL DEFAULT '0'
) STRICT, WITHOUT ROWID;

-- Digests of the destinations that a session has met.
CREATE TABLE destinations (
    root       TEXT NOT NULL,
    digest     BLOB NOT NULL,
    vouched    INTEGER NOT NULL,
    first_seen TEXT,
    PRIMARY KEY (root, digest)
) STRICT, WITHOUT ROWID;

-- Who can read an object, as JSON. The row `null` says only that the audience has been seen.
CREATE TABLE audiences (
    root   TEXT NOT NULL,
    object BLOB NOT NULL,
    reader TEXT NOT NULL,
    PRIMARY KEY (root, object, reader)
) STRICT, WITHOUT ROWID;

CREATE TABLE grants (
    -- The number of the log's record of it.
    id      INTEGER PRIMARY KEY,
    scope   TEXT NOT NULL CHECK (scope IN ('session', 'project')),
    -- A root session, or a caller and a project.
    holder  TEXT NOT NULL,
    kind    TEXT NOT NULL,
    value   TEXT NOT NULL,
    author  TEXT NOT NULL,
    at      INTEGER NOT NULL,
    UNIQUE (scope, holder, kind, value)
) STRICT;

-- Tool definitions as they were last reviewed, and as they are now if that differs.
CREATE TABLE pins (
    project  TEXT NOT NULL,
    tool     TEXT NOT NULL,
    -- A digest of what tells this server from another that has a tool of the same name.
    server   BLOB NOT NULL,
    reviewed TEXT NOT NULL,
    changed  TEXT,
    PRIMARY KEY (project, tool, server)
) STRICT;
