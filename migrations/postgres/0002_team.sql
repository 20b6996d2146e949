-- The same changes as in ../sqlite, which explains each column.

ALTER TABLE sentinel_events ADD COLUMN compressed BYTEA;

ALTER TABLE sentinel_calls ADD COLUMN client TEXT, ADD COLUMN session TEXT, ADD COLUMN decided_at BIGINT;
CREATE INDEX sentinel_calls_decided ON sentinel_calls (decided_at) WHERE decided_at IS NOT NULL;

ALTER TABLE sentinel_calls ADD COLUMN report_key TEXT;
CREATE INDEX sentinel_calls_report ON sentinel_calls (report_key) WHERE report_key IS NOT NULL;

CREATE TABLE sentinel_grants (
    id         TEXT COLLATE "C" PRIMARY KEY,
    principal  TEXT NOT NULL,
    name       TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    data       BYTEA NOT NULL
);
CREATE INDEX sentinel_grants_holder ON sentinel_grants (principal, name);

CREATE TABLE sentinel_changes (
    event BIGINT PRIMARY KEY,
    at    BIGINT NOT NULL
);
CREATE INDEX sentinel_changes_newest ON sentinel_changes (at, event);

CREATE TABLE sentinel_logins (
    server     TEXT NOT NULL,
    account    TEXT NOT NULL,
    issuer     TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    version    BIGINT NOT NULL,
    refresher  BIGINT NOT NULL,
    data       BYTEA NOT NULL,
    PRIMARY KEY (server, account)
);

-- What each principal has read, for flow rules.
CREATE TABLE sentinel_contexts (
    principal  TEXT COLLATE "C" PRIMARY KEY,
    version    BIGINT NOT NULL,  -- random, and new with each write
    expires_at BIGINT NOT NULL,
    data       BYTEA NOT NULL   -- encrypted, and bound to the principal
);

-- The values that results have vouched for.
CREATE TABLE sentinel_vouched (
    digest    TEXT COLLATE "C" PRIMARY KEY,  -- keyed, and bound to one context
    principal TEXT COLLATE "C" NOT NULL,
    number    BIGINT NOT NULL    -- counts the values of one principal, so that the oldest can be forgotten
);
CREATE INDEX sentinel_vouched_oldest ON sentinel_vouched (principal, number);

-- A large sealed value is written in parts. Its row in sentinel_sealed then holds only its head.
CREATE TABLE sentinel_sealed_parts (
    label      TEXT NOT NULL,
    head       BYTEA NOT NULL,
    number     BIGINT NOT NULL,
    written_at BIGINT NOT NULL,
    data       BYTEA NOT NULL,
    PRIMARY KEY (label, head, number)
);
