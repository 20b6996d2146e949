-- The same changes as in ../sqlite, which explains each column.

ALTER TABLE sentinel_calls ADD COLUMN client TEXT, ADD COLUMN session TEXT, ADD COLUMN decided_at BIGINT;
CREATE INDEX sentinel_calls_decided ON sentinel_calls (decided_at) WHERE decided_at IS NOT NULL;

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
