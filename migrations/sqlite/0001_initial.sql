-- Times are milliseconds since the Unix epoch.

-- One row for each process that has written history, or may be about to.
CREATE TABLE sentinel_nodes (
    id          INTEGER PRIMARY KEY,
    url         TEXT,             -- where a `serve` listens
    epoch       BIGINT NOT NULL,  -- fences writes; it rises whenever the node is declared gone
    lease_until BIGINT NOT NULL,  -- 0 once the node is gone
    head        BIGINT NOT NULL,  -- the id of its last event
    head_seal   BLOB NOT NULL,    -- signs the head, so that a chain cannot be shortened unnoticed
    tail        BIGINT NOT NULL,  -- the id of the last event that was pruned
    tail_hash   BLOB NOT NULL,
    horizon     BIGINT NOT NULL,  -- calls from before this time may have been pruned with it
    tail_seal   BLOB NOT NULL     -- signs those three
);
CREATE INDEX sentinel_nodes_live ON sentinel_nodes (id) WHERE lease_until > 0;

-- History. Rows are only ever appended, and pruned from the old end.
CREATE TABLE sentinel_events (
    id   INTEGER PRIMARY KEY,  -- the node's id times 2^40, plus the event's place in that node's chain
    body TEXT NOT NULL,        -- versioned JSON
    hash BLOB NOT NULL         -- keyed, over the previous hash, the id and the body
);

-- Where each call stands: an index into history, not a second copy of it.
CREATE TABLE sentinel_calls (
    id          TEXT PRIMARY KEY,
    status      TEXT NOT NULL,
    round       INTEGER NOT NULL,  -- how many questions the tool has asked
    node        BIGINT NOT NULL,
    principal   TEXT NOT NULL,
    name        TEXT NOT NULL,
    decision    TEXT NOT NULL,
    run         TEXT,              -- the agent run that made it
    expires_at  BIGINT NOT NULL,   -- 0 unless it has waited for somebody
    fingerprint TEXT,              -- of a held call's server
    join_key    TEXT,              -- lets a retry join a held call, until its outcome is collected
    repeat_key  TEXT,              -- from the caller's idempotency key
    events      TEXT NOT NULL      -- the ids of its events, separated by spaces
) WITHOUT ROWID;
CREATE INDEX sentinel_calls_status ON sentinel_calls (status, id) WHERE status <> 'EXECUTED';
CREATE INDEX sentinel_calls_run ON sentinel_calls (run, id) WHERE run IS NOT NULL;
CREATE UNIQUE INDEX sentinel_calls_join ON sentinel_calls (join_key) WHERE join_key IS NOT NULL;
CREATE UNIQUE INDEX sentinel_calls_repeat ON sentinel_calls (repeat_key) WHERE repeat_key IS NOT NULL;

-- What must be used later, exact and encrypted.
CREATE TABLE sentinel_sealed (
    label      TEXT PRIMARY KEY,
    data       BLOB NOT NULL,
    expires_at BIGINT
);
CREATE INDEX sentinel_sealed_expiry ON sentinel_sealed (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE sentinel_servers (
    name         TEXT PRIMARY KEY,
    id           TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    registration BLOB             -- encrypted; only for a server added through the API
);

CREATE TABLE sentinel_tools (
    server     TEXT NOT NULL,
    name       TEXT NOT NULL,  -- the server's own name for it
    id         TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    pinned     TEXT,           -- its definition, as first seen or last accepted
    pin_seal   BLOB,           -- signs that
    offered    TEXT,           -- another definition that its server offers now
    offered_at BIGINT,
    PRIMARY KEY (server, name)
);

-- Poll tasks and agent runs: work that a node does over time, and that another can take over.
CREATE TABLE sentinel_jobs (
    id          TEXT PRIMARY KEY,
    kind        TEXT NOT NULL,
    node        BIGINT NOT NULL,
    principal   TEXT NOT NULL,
    session     TEXT,
    fingerprint TEXT,             -- of the server that it needs
    created_at  BIGINT NOT NULL,
    ended_at    BIGINT,
    plan        BLOB NOT NULL,    -- encrypted; what was asked for
    state       BLOB NOT NULL     -- encrypted; how far it has come
);
CREATE INDEX sentinel_jobs_newest ON sentinel_jobs (kind, id);
CREATE INDEX sentinel_jobs_live ON sentinel_jobs (kind, principal, node) WHERE ended_at IS NULL;
CREATE INDEX sentinel_jobs_ended ON sentinel_jobs (ended_at) WHERE ended_at IS NOT NULL;

-- A poll's results, or a run's steps.
CREATE TABLE sentinel_job_log (
    job    TEXT NOT NULL,
    number BIGINT NOT NULL,
    entry  BLOB NOT NULL,  -- encrypted
    PRIMARY KEY (job, number)
);

-- Which node feeds each audit sink, and how far along each chain it has come.
CREATE TABLE sentinel_sinks (
    name TEXT PRIMARY KEY,
    node BIGINT NOT NULL
);
CREATE TABLE sentinel_sink_cursors (
    sink  TEXT NOT NULL,
    chain BIGINT NOT NULL,
    event BIGINT NOT NULL,  -- the last one delivered
    PRIMARY KEY (sink, chain)
);

-- Statistics. They are written every few seconds, and are not part of history.
CREATE TABLE sentinel_tallies (
    minute   BIGINT NOT NULL,  -- since the Unix epoch
    decision TEXT NOT NULL,
    calls    BIGINT NOT NULL,
    PRIMARY KEY (minute, decision)
) WITHOUT ROWID;
CREATE TABLE sentinel_rule_hits (
    rule TEXT PRIMARY KEY,  -- its id, or else a hash of what it says
    hits BIGINT NOT NULL
);
