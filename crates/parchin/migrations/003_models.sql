-- Dollars are picodollars. A day is a UTC date.

-- What a session (`day` is empty) or a caller on one day has spent on model requests.
CREATE TABLE spending (
    owner    TEXT NOT NULL,
    day      TEXT NOT NULL,
    usd      INTEGER NOT NULL DEFAULT 0,
    tokens   INTEGER NOT NULL DEFAULT 0,
    requests INTEGER NOT NULL DEFAULT 0,
    -- How many times over a person has granted the policy's limits.
    grants   INTEGER NOT NULL DEFAULT 1,
    refused  INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (owner, day)
) STRICT, WITHOUT ROWID;

-- Requests under way. One whose lease runs out is settled as `draft` says.
CREATE TABLE holds (
    request INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    caller  TEXT NOT NULL,
    usd     INTEGER NOT NULL,
    tokens  INTEGER NOT NULL,
    lease   INTEGER NOT NULL,
    draft   TEXT NOT NULL
) STRICT;

-- The records of the log that count as spending, with what later requests need of them.
CREATE TABLE model_requests (
    seq      INTEGER PRIMARY KEY,
    -- A digest of the caller and the reply's id, if a later request can continue that reply.
    reply    BLOB,
    input    INTEGER NOT NULL,
    output   INTEGER NOT NULL,
    shape    BLOB NOT NULL,
    calls    TEXT NOT NULL,
    -- Whether an agent's own telemetry has told of it.
    reported INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX model_requests_by_reply ON model_requests (reply) WHERE reply IS NOT NULL;

-- Requests that were charged their whole hold, and whose true usage may yet come.
CREATE TABLE provisional (
    request INTEGER PRIMARY KEY,
    seq     INTEGER NOT NULL,
    -- Null once the session has been reset, and so no longer bears the charge.
    session TEXT
) STRICT;

-- Tool results that a model has been shown.
CREATE TABLE shown (
    session TEXT NOT NULL,
    digest  BLOB NOT NULL,
    call    INTEGER NOT NULL,
    turn    INTEGER NOT NULL,
    -- Null until it has been screened.
    tokens  INTEGER,
    -- What screening changed it to, encrypted with a key that only the original yields.
    sealed  BLOB,
    masked  INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (session, digest)
) STRICT;
CREATE INDEX shown_by_call ON shown (call);

-- Digests of the telemetry events that have been received, since exporters send again.
CREATE TABLE reported (
    digest BLOB PRIMARY KEY
) STRICT, WITHOUT ROWID;

CREATE TABLE tokens (
    digest  BLOB PRIMARY KEY,
    id      TEXT NOT NULL UNIQUE,
    caller  TEXT NOT NULL,
    scopes  TEXT NOT NULL,
    created INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    revoked INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

-- The last record that each collector of spans, or each webhook, has taken.
CREATE TABLE cursors (
    -- A digest of its address, which may hold a secret.
    collector BLOB PRIMARY KEY,
    seq       INTEGER NOT NULL,
    -- Until then, one process is sending and the others leave it to that one.
    lease     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Calls that a model has proposed, by a digest of its id for them.
CREATE TABLE heard (
    session TEXT NOT NULL,
    digest  BLOB NOT NULL,
    call    INTEGER NOT NULL,
    runs    INTEGER NOT NULL,
    PRIMARY KEY (session, digest)
) STRICT, WITHOUT ROWID;
