-- What an operator needs: kill switches, versions of policies, outcomes, and quick reports.

CREATE TABLE switches (
    -- The number of the log's record of it.
    id     INTEGER PRIMARY KEY,
    target TEXT NOT NULL,
    reason TEXT NOT NULL,
    author TEXT NOT NULL,
    at     INTEGER NOT NULL
) STRICT;

-- For a rollback: the number, within the project, of the version that it brought back.
ALTER TABLE policies ADD COLUMN restores INTEGER;

-- Open calls that a process vouches for until `lease`. Null once the log says that it is unknown.
CREATE TABLE watches (
    call  INTEGER PRIMARY KEY,
    lease INTEGER
) STRICT;

-- Model requests, summed by UTC day and model. Dollars are nanodollars.
CREATE TABLE daily_usage (
    day      TEXT NOT NULL,
    model    TEXT NOT NULL,
    requests INTEGER NOT NULL,
    inexact  INTEGER NOT NULL,
    usd      INTEGER NOT NULL,
    saved    INTEGER NOT NULL,
    input    INTEGER NOT NULL,
    cached   INTEGER NOT NULL,
    PRIMARY KEY (day, model)
) STRICT, WITHOUT ROWID;

-- An allowed call with a clean result enters only the first of these.
CREATE INDEX records_by_tool ON records (tool, seq) WHERE tool IS NOT NULL;
CREATE INDEX records_by_kind ON records (kind, seq) WHERE kind NOT IN ('decision', 'result');
CREATE INDEX records_asked ON records (seq) WHERE details ->> 'verdict' = 'ask';
CREATE INDEX records_denied ON records (seq) WHERE details ->> 'verdict' = 'deny';
CREATE INDEX records_with_findings ON records (seq) WHERE details ->> 'findings' IS NOT NULL;
CREATE INDEX records_sampled ON records (at) WHERE seq % 1024 = 0;
