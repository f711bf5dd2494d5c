-- Recent calls that another door, or the host's report of a result, may see again.
CREATE TABLE passages (
    caller   TEXT NOT NULL,
    -- The host's id for the call, or else ours.
    id       TEXT NOT NULL,
    has_id   INTEGER NOT NULL,
    -- As the caller names it.
    session  TEXT NOT NULL,
    -- Null if the call was left for a later door to judge.
    call     INTEGER,
    -- Of the tool and the arguments; and of those with the files that they lead to.
    digest   BLOB NOT NULL,
    binding  BLOB NOT NULL,
    -- The last door that saw it.
    door     INTEGER NOT NULL,
    standing TEXT NOT NULL CHECK (standing IN ('allowed', 'approved', 'prompted', 'stopped')),
    at       INTEGER NOT NULL,
    PRIMARY KEY (caller, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX passages_by_digest ON passages (digest, at);
CREATE INDEX passages_by_time ON passages (at);
