-- The same tables as in ../sqlite, which explains each column.

CREATE TABLE sentinel_nodes (
    id          BIGINT PRIMARY KEY,
    url         TEXT,
    epoch       BIGINT NOT NULL,
    lease_until BIGINT NOT NULL,
    head        BIGINT NOT NULL,
    head_seal   BYTEA NOT NULL,
    tail        BIGINT NOT NULL,
    tail_hash   BYTEA NOT NULL,
    horizon     BIGINT NOT NULL,
    tail_seal   BYTEA NOT NULL
);
CREATE INDEX sentinel_nodes_live ON sentinel_nodes (id) WHERE lease_until > 0;

CREATE TABLE sentinel_events (
    id   BIGINT PRIMARY KEY,
    body TEXT NOT NULL,
    hash BYTEA NOT NULL
);

CREATE TABLE sentinel_calls (
    id          TEXT COLLATE "C" PRIMARY KEY,
    status      TEXT NOT NULL,
    round       INTEGER NOT NULL,
    node        BIGINT NOT NULL,
    principal   TEXT NOT NULL,
    name        TEXT NOT NULL,
    decision    TEXT NOT NULL,
    run         TEXT,
    expires_at  BIGINT NOT NULL,
    fingerprint TEXT,
    join_key    TEXT,
    repeat_key  TEXT,
    events      TEXT NOT NULL
);
CREATE INDEX sentinel_calls_status ON sentinel_calls (status, id) WHERE status <> 'EXECUTED';
CREATE INDEX sentinel_calls_run ON sentinel_calls (run, id) WHERE run IS NOT NULL;
CREATE UNIQUE INDEX sentinel_calls_join ON sentinel_calls (join_key) WHERE join_key IS NOT NULL;
CREATE UNIQUE INDEX sentinel_calls_repeat ON sentinel_calls (repeat_key) WHERE repeat_key IS NOT NULL;

CREATE TABLE sentinel_sealed (
    label      TEXT PRIMARY KEY,
    data       BYTEA NOT NULL,
    expires_at BIGINT
);
CREATE INDEX sentinel_sealed_expiry ON sentinel_sealed (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE sentinel_servers (
    name         TEXT PRIMARY KEY,
    id           TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    registration BYTEA
);

CREATE TABLE sentinel_tools (
    server     TEXT NOT NULL,
    name       TEXT NOT NULL,
    id         TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    pinned     TEXT,
    pin_seal   BYTEA,
    offered    TEXT,
    offered_at BIGINT,
    PRIMARY KEY (server, name)
);

CREATE TABLE sentinel_jobs (
    id          TEXT COLLATE "C" PRIMARY KEY,
    kind        TEXT NOT NULL,
    node        BIGINT NOT NULL,
    principal   TEXT NOT NULL,
    session     TEXT,
    fingerprint TEXT,
    created_at  BIGINT NOT NULL,
    ended_at    BIGINT,
    plan        BYTEA NOT NULL,
    state       BYTEA NOT NULL
);
CREATE INDEX sentinel_jobs_newest ON sentinel_jobs (kind, id);
CREATE INDEX sentinel_jobs_live ON sentinel_jobs (kind, principal, node) WHERE ended_at IS NULL;
CREATE INDEX sentinel_jobs_ended ON sentinel_jobs (ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE sentinel_job_log (
    job    TEXT NOT NULL,
    number BIGINT NOT NULL,
    entry  BYTEA NOT NULL,
    PRIMARY KEY (job, number)
);

CREATE TABLE sentinel_sinks (
    name TEXT PRIMARY KEY,
    node BIGINT NOT NULL
);
CREATE TABLE sentinel_sink_cursors (
    sink  TEXT NOT NULL,
    chain BIGINT NOT NULL,
    event BIGINT NOT NULL,
    PRIMARY KEY (sink, chain)
);

CREATE TABLE sentinel_tallies (
    minute   BIGINT NOT NULL,
    decision TEXT NOT NULL,
    calls    BIGINT NOT NULL,
    PRIMARY KEY (minute, decision)
);
CREATE TABLE sentinel_rule_hits (
    rule TEXT PRIMARY KEY,
    hits BIGINT NOT NULL
);
