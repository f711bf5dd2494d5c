-- What `parchin login` has obtained for a server: its tokens, and the client they were issued to.
CREATE TABLE logins (
    -- The server's name and URL.
    server  TEXT PRIMARY KEY,
    issuer  TEXT NOT NULL,
    secrets TEXT NOT NULL,
    -- Random, and new with each change.
    version INTEGER NOT NULL,
    -- Until then, one process is refreshing the tokens and the others wait for it.
    leased  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The scopes that an approval is about, if a server refused its call for lack of them.
CREATE TABLE step_ups (
    call   INTEGER PRIMARY KEY,
    server TEXT NOT NULL,
    scopes TEXT NOT NULL
) STRICT;
