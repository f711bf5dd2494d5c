-- What the console needs in order to say who spent what, why a session is blocked, and what a finding was.

-- Model requests, summed by UTC day, session and model. Dollars are nanodollars.
-- Pruning adds the rows of old days together, under the empty session.
CREATE TABLE model_usage (
    day      TEXT NOT NULL,
    session  TEXT NOT NULL,
    model    TEXT NOT NULL,
    project  TEXT NOT NULL,
    requests INTEGER NOT NULL,
    inexact  INTEGER NOT NULL,
    unpriced INTEGER NOT NULL,
    usd      INTEGER NOT NULL,
    saved    INTEGER NOT NULL,
    input    INTEGER NOT NULL,
    cached   INTEGER NOT NULL,
    PRIMARY KEY (day, session, model, project)
) STRICT, WITHOUT ROWID;

INSERT INTO model_usage
    SELECT day, session, model, project, count(*),
        sum(CASE WHEN basis = 'exact' THEN 0 ELSE 1 END), count(*) - count(usd),
        coalesce(sum(usd), 0), coalesce(sum(uncached - usd), 0),
        sum(CASE WHEN basis = 'held' THEN 0 ELSE input END),
        sum(CASE WHEN basis = 'held' THEN 0 ELSE coalesce(cached, 0) END)
    FROM (
        SELECT substr(details ->> 'started', 1, 10) AS day, session, input,
            coalesce(details ->> 'answered_by', details ->> 'model') AS model,
            coalesce(main_project, project, '') AS project, details ->> 'basis' AS basis,
            CAST(round(CAST(details ->> 'usd' AS NUMERIC) * 1000000000) AS INTEGER) AS usd,
            CAST(round(CAST(details ->> 'uncached_usd' AS NUMERIC) * 1000000000) AS INTEGER) AS uncached,
            CAST(details ->> 'usage' ->> 'cache_read' AS INTEGER) AS cached
        FROM model_requests LEFT JOIN sessions ON id = session
    ) requests
    WHERE day IS NOT NULL AND model IS NOT NULL
    GROUP BY day, session, model, project;
-- Of requests that have been pruned, only the day's sums are left.
INSERT INTO model_usage
    SELECT day, '', model, '', sum(requests), sum(inexact),
        CASE WHEN sum(usd) = 0 THEN sum(inexact) ELSE 0 END,
        sum(usd), sum(saved), sum(input), sum(cached)
    FROM (
        SELECT day, model, requests, inexact, usd, saved, input, cached FROM daily_usage
        UNION ALL
        SELECT day, model, -requests, -inexact, -usd, -saved, -input, -cached FROM model_usage
    ) parts
    GROUP BY day, model HAVING sum(requests) > 0;
CREATE INDEX model_usage_by_session ON model_usage (session);
DROP TABLE daily_usage;

-- The policy key of the budget that refused a session's latest model request, and when it did.
ALTER TABLE spending ADD COLUMN refused_by TEXT;
ALTER TABLE spending ADD COLUMN refused_at INTEGER NOT NULL DEFAULT 0;

-- What is known of a record's findings beyond the log. The row goes when the record is pruned.
CREATE TABLE finding_notes (
    seq      INTEGER PRIMARY KEY,
    -- The project, and the version of the policy that screened the text.
    project  TEXT NOT NULL,
    policy   TEXT NOT NULL,
    -- As JSON: the arguments that name the document, and where in it each finding is.
    document TEXT NOT NULL,
    places   TEXT NOT NULL,
    -- As JSON: the redacted text at each of those places. Both are null once it has expired.
    passages TEXT,
    expires  INTEGER
) STRICT;
CREATE INDEX finding_notes_by_expiry ON finding_notes (expires) WHERE expires IS NOT NULL;

CREATE INDEX records_of_answers ON records (call) WHERE kind = 'approval';
