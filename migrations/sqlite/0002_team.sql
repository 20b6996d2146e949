-- A new event's JSON is stored here, and its `body` is empty. The value is the JSON's length as four bytes, lowest first, and
-- then an LZ4 block whose dictionary is ../0002_event_dictionary.txt. The hash still covers the JSON.
ALTER TABLE sentinel_events ADD COLUMN compressed BLOB;

-- The MCP client that made a call, and its session.
ALTER TABLE sentinel_calls ADD COLUMN client TEXT;
ALTER TABLE sentinel_calls ADD COLUMN session TEXT;

-- When a held call stopped waiting for a person.
ALTER TABLE sentinel_calls ADD COLUMN decided_at BIGINT;
CREATE INDEX sentinel_calls_decided ON sentinel_calls (decided_at) WHERE decided_at IS NOT NULL;

-- How the outcome of a call that a coding agent runs itself is matched to it. It is cleared once that has come.
ALTER TABLE sentinel_calls ADD COLUMN report_key TEXT;
CREATE INDEX sentinel_calls_report ON sentinel_calls (report_key) WHERE report_key IS NOT NULL;

-- The grants that have not ended.
CREATE TABLE sentinel_grants (
    id         TEXT PRIMARY KEY,
    principal  TEXT NOT NULL,
    name       TEXT NOT NULL,  -- of the tool
    expires_at BIGINT NOT NULL,
    data       BLOB NOT NULL   -- encrypted; the other columns only find it
);
CREATE INDEX sentinel_grants_holder ON sentinel_grants (principal, name);

-- An index into history, of the events that change what is allowed.
CREATE TABLE sentinel_changes (
    event INTEGER PRIMARY KEY,
    at    BIGINT NOT NULL
);
CREATE INDEX sentinel_changes_newest ON sentinel_changes (at, event);

-- The tokens of each account that has signed in to a server.
CREATE TABLE sentinel_logins (
    server     TEXT NOT NULL,    -- a keyed digest of its name and URL
    account    TEXT NOT NULL,
    issuer     TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    version    BIGINT NOT NULL,  -- rises when a refresh is claimed, and when it ends
    refresher  BIGINT NOT NULL,  -- the node that has claimed a refresh, or 0
    data       BLOB NOT NULL,    -- encrypted, and bound to the server, the account and the issuer
    PRIMARY KEY (server, account)
);

-- What each principal has read, for flow rules.
CREATE TABLE sentinel_contexts (
    principal  TEXT PRIMARY KEY,
    version    BIGINT NOT NULL,  -- random, and new with each write
    expires_at BIGINT NOT NULL,
    data       BLOB NOT NULL   -- encrypted, and bound to the principal
);

-- The values that results have vouched for.
CREATE TABLE sentinel_vouched (
    digest    TEXT PRIMARY KEY,  -- keyed, and bound to one context
    principal TEXT NOT NULL,
    number    BIGINT NOT NULL    -- counts the values of one principal, so that the oldest can be forgotten
);
CREATE INDEX sentinel_vouched_oldest ON sentinel_vouched (principal, number);

-- A large sealed value is written in parts. Its row in sentinel_sealed then holds only its head.
CREATE TABLE sentinel_sealed_parts (
    label      TEXT NOT NULL,
    head       BLOB NOT NULL,
    number     BIGINT NOT NULL,
    written_at BIGINT NOT NULL,
    data       BLOB NOT NULL,
    PRIMARY KEY (label, head, number)
);
