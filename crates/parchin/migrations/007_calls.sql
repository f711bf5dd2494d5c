-- One row for each call and one for each session, so that no decision has to read the log.

-- For a sub-agent: the session whose labels, secrets and reading budget it shares.
ALTER TABLE sessions ADD COLUMN root TEXT;
-- The tool and turn, as JSON, of the first result that set each label.
ALTER TABLE sessions ADD COLUMN tainted TEXT;
ALTER TABLE sessions ADD COLUMN secret TEXT;
ALTER TABLE sessions ADD COLUMN released INTEGER NOT NULL DEFAULT 0;
-- How much of the policy's allowance for payments it has used.
ALTER TABLE sessions ADD COLUMN paid TEXT NOT NULL DEFAULT '0';
-- Whether a hook has reported its start, and none its end since.
ALTER TABLE sessions ADD COLUMN hooks_are_live INTEGER NOT NULL DEFAULT 0;
-- Where `project` comes from: 0 a server's own folder, 1 a door's folder, 2 the agent's host.
ALTER TABLE sessions ADD COLUMN placed_by INTEGER NOT NULL DEFAULT 0;
-- In a linked git worktree: the project in the main one, whose grants it shares.
ALTER TABLE sessions ADD COLUMN main_project TEXT;
-- The digest of its row in `named_policies`, if it has one.
ALTER TABLE sessions ADD COLUMN named_policy BLOB;
-- `seen` in whole hours, so that its index is rarely written.
ALTER TABLE sessions ADD COLUMN seen_hour INTEGER NOT NULL DEFAULT 0;

INSERT INTO sessions (id, caller, project, started, seen, turn, host_turns, token_limit)
    SELECT session, caller, project, started, seen, 0, 0, token_limit
    FROM subagents JOIN sessions ON id = subagents.root
    WHERE session NOT IN (SELECT id FROM sessions);
UPDATE sessions SET seen_hour = seen / 3600000;
UPDATE sessions SET root = a.root FROM subagents a WHERE a.session = id;
UPDATE sessions SET tainted = l.tainted, secret = l.secret, released = l.released, paid = l.spent
    FROM labels l WHERE l.root = id;
UPDATE sessions SET placed_by = 2,
    hooks_are_live = CASE WHEN details ->> 'event' = 'SessionEnd' THEN 0 ELSE 1 END
    FROM records WHERE session = id AND seq IN (
        SELECT max(seq) FROM records WHERE kind NOT IN ('decision', 'result') AND kind = 'hook'
        GROUP BY session
    );
CREATE INDEX sessions_by_hour ON sessions (seen_hour);
CREATE INDEX sessions_by_root ON sessions (root) WHERE root IS NOT NULL;

-- The policies that `parchin run --policy` named. One holds at every door of its sessions.
CREATE TABLE named_policies (
    digest BLOB PRIMARY KEY,
    file   TEXT NOT NULL,
    text   TEXT NOT NULL
) STRICT;

-- The key puts a session's open calls next to its latest settled one, so settling writes one page.
CREATE TABLE calls (
    session     TEXT NOT NULL,
    -- 0 delivered, 1 refused, 2 settled, 3 permitted, 4 asked, 5 prompted, 6 deferred.
    state       INTEGER NOT NULL,
    id          INTEGER NOT NULL,
    tool        TEXT NOT NULL,
    turn        INTEGER NOT NULL DEFAULT 0,
    -- When its state last changed.
    at          INTEGER NOT NULL,
    -- The last door that judged it: 1 the proxy, 2 a hook, 3 the one where it runs.
    door        INTEGER NOT NULL DEFAULT 3,
    -- The caller's name, a space, and the id that the model or the host gave the call.
    host_id     TEXT,
    -- Of the tool and the arguments.
    digest      BLOB,
    -- If a person approved it: of those, and of the files that they lead to.
    approved_as BLOB,
    -- While it is permitted: what settling it needs, as JSON.
    open_call   TEXT,
    -- Until then a process waits for its result. -1 once the log says that none came.
    lease       INTEGER,
    -- What its result has been charged.
    tokens      INTEGER,
    has_failed  INTEGER NOT NULL DEFAULT 0,
    -- How many findings are in the log that the door could not take out of the result.
    unremoved   INTEGER NOT NULL DEFAULT 0,
    -- Keyed hashes of the pieces of what the model was told, for a later door to know it by.
    pieces      BLOB,
    PRIMARY KEY (session, state, id)
) STRICT, WITHOUT ROWID;

INSERT INTO calls (session, state, id, tool, turn, at, open_call, lease)
    SELECT o.session, 3, id, ticket ->> 'tool', CAST(ticket ->> 'turn' AS INTEGER),
        coalesce((SELECT at FROM records WHERE seq = id >> 20), 0), ticket,
        CASE WHEN w.call IS NOT NULL THEN coalesce(lease, -1) END
    FROM open_calls o LEFT JOIN watches w ON w.call = id;
INSERT INTO calls (session, state, id, tool, at)
    SELECT session, 5, call, tool, asked FROM approvals
    WHERE call IN (SELECT call FROM passages WHERE standing = 'prompted');
UPDATE calls SET door = p.door, digest = p.digest, at = p.at,
    host_id = CASE WHEN has_id = 1 THEN caller || ' ' || p.id END,
    approved_as = CASE WHEN standing = 'approved' THEN binding END
    FROM passages p WHERE p.call = calls.id;
INSERT INTO calls (session, state, id, tool, turn, at, tokens)
    SELECT session, 0, call, max(tool), max(CAST(details ->> 'turn' AS INTEGER)), max(at),
        sum(CAST(details ->> 'tokens' AS INTEGER))
    FROM records
    WHERE kind = 'result' AND details ->> 'tokens' IS NOT NULL
        AND session IN (SELECT id FROM sessions)
    GROUP BY session, call;
CREATE INDEX calls_by_host_id ON calls (host_id, session) WHERE host_id IS NOT NULL;
CREATE INDEX calls_between_doors ON calls (session, state, door) WHERE state >= 3 AND door < 3;
CREATE INDEX calls_leased ON calls (lease) WHERE lease >= 0;

-- A request's session and its record's details, which later requests are planned by.
ALTER TABLE model_requests ADD COLUMN session TEXT NOT NULL DEFAULT '';
ALTER TABLE model_requests ADD COLUMN details TEXT NOT NULL DEFAULT '{}';
UPDATE model_requests SET session = r.session, details = r.details
    FROM records r WHERE r.seq = model_requests.seq;
CREATE INDEX model_requests_by_session ON model_requests (session, seq);

-- The call whose approval gave a grant, and that call's session.
ALTER TABLE grants ADD COLUMN call INTEGER;
ALTER TABLE grants ADD COLUMN session TEXT;
UPDATE grants SET call = r.call, session = r.session FROM records r WHERE r.seq = id;

-- A result that was left half screened is screened anew.
DELETE FROM shown WHERE tokens IS NULL;
DROP INDEX shown_by_call;
CREATE INDEX pins_changed ON pins (project) WHERE changed IS NOT NULL;

DROP TABLE heard;
DROP TABLE labels;
DROP TABLE open_calls;
DROP TABLE passages;
DROP TABLE subagents;
DROP TABLE watches;
