CREATE TABLE workloads (
    name TEXT PRIMARY KEY,
    host_data BLOB NOT NULL UNIQUE,
    definition TEXT NOT NULL
) STRICT;

CREATE TABLE secrets (
    workload TEXT NOT NULL REFERENCES workloads,
    name TEXT NOT NULL,
    -- The sequence number of the audit record that stored this value.
    revision INTEGER NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (workload, name)
) STRICT;

CREATE TABLE sandboxes (
    id TEXT PRIMARY KEY,
    workload TEXT NOT NULL REFERENCES workloads,
    claimant TEXT,
    revoked INTEGER NOT NULL DEFAULT 0,
    enrolment TEXT NOT NULL
) STRICT;

CREATE TABLE credentials (
    -- Its place on the status lists.
    serial INTEGER PRIMARY KEY,
    sandbox TEXT NOT NULL REFERENCES sandboxes,
    audit INTEGER NOT NULL REFERENCES audit,
    expires INTEGER NOT NULL,
    withdrawn INTEGER NOT NULL
) STRICT;
CREATE INDEX credentials_by_expiry ON credentials (expires);
CREATE INDEX withdrawn_credentials ON credentials (serial) WHERE withdrawn;

-- The latest of each sandbox.
CREATE TABLE identities (
    sandbox TEXT PRIMARY KEY REFERENCES sandboxes,
    serial INTEGER NOT NULL REFERENCES credentials,
    identity TEXT NOT NULL,
    -- JWT SVIDs issued since.
    tokens INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE refusals (
    sequence INTEGER PRIMARY KEY,
    sandbox TEXT NOT NULL UNIQUE,
    workload TEXT,
    checks TEXT NOT NULL
) STRICT;

CREATE TABLE audit (
    sequence INTEGER PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

-- Certificates and policies, which many audit records name by SHA-256.
CREATE TABLE attachments (
    digest TEXT PRIMARY KEY,
    content BLOB NOT NULL
) STRICT;

PRAGMA user_version = 1;
