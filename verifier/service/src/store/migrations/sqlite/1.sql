-- The audit log. Nothing in these two tables is ever changed.
CREATE TABLE audit (
    sequence INTEGER PRIMARY KEY,
    record TEXT NOT NULL,
    -- Its leaf's hash, then that of each perfect subtree that it completes.
    hashes BLOB NOT NULL,
    -- Set on the records for which the sandbox's client can get inclusion proofs.
    sandbox TEXT
) STRICT;
CREATE INDEX receipts ON audit (sandbox, sequence) WHERE sandbox IS NOT NULL;

-- Certificates and policies, which many records name by SHA-256.
CREATE TABLE attachments (
    digest TEXT PRIMARY KEY,
    first_record INTEGER NOT NULL,
    content BLOB NOT NULL
) STRICT;
CREATE INDEX attachments_in_order ON attachments (first_record);

CREATE TABLE epochs (
    first_record INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    first_serial INTEGER NOT NULL,
    held INTEGER NOT NULL
) STRICT;

-- The storage key is wrapped under the master key, and the others under the storage key.
CREATE TABLE keys (
    name TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE clients (
    key_id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    expires INTEGER NOT NULL,
    audit INTEGER NOT NULL REFERENCES audit,
    revoked INTEGER NOT NULL
) STRICT;

CREATE TABLE partners (
    domain TEXT PRIMARY KEY,
    partner TEXT NOT NULL,
    bundle TEXT NOT NULL
) STRICT;

CREATE TABLE workloads (
    name TEXT PRIMARY KEY,
    host_data BLOB NOT NULL UNIQUE,
    version INTEGER NOT NULL,
    definition TEXT NOT NULL
) STRICT;

CREATE TABLE workload_versions (
    name TEXT NOT NULL REFERENCES workloads,
    version INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    changed_by TEXT NOT NULL,
    audit INTEGER NOT NULL REFERENCES audit,
    definition TEXT NOT NULL,
    PRIMARY KEY (name, version)
) STRICT;

CREATE TABLE secrets (
    workload TEXT NOT NULL REFERENCES workloads,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    stored_at INTEGER NOT NULL,
    in_force INTEGER NOT NULL,
    -- The audit record that last made this version current, or no longer current.
    revision INTEGER NOT NULL,
    -- Null once destroyed. The row stays, so that no number is used twice.
    sealed BLOB,
    terms TEXT NOT NULL,
    PRIMARY KEY (workload, name, version)
) STRICT;
CREATE INDEX secrets_by_revision ON secrets (workload, revision);
CREATE INDEX secrets_in_force ON secrets (workload, name) WHERE in_force = 1;

CREATE TABLE sandboxes (
    id TEXT PRIMARY KEY,
    workload TEXT NOT NULL REFERENCES workloads,
    claimant TEXT,
    revoked INTEGER NOT NULL,
    attester_key BLOB NOT NULL,
    measurement TEXT NOT NULL,
    enrolled_at INTEGER NOT NULL,
    attested_at INTEGER NOT NULL,
    -- The audit record of the latest attestation.
    audit INTEGER NOT NULL REFERENCES audit,
    -- The claim sets ends_at, labels, request_id and setup.
    ends_at INTEGER,
    labels TEXT NOT NULL,
    request_id TEXT,
    data_labels TEXT NOT NULL,
    setup TEXT NOT NULL DEFAULT '{}'
) STRICT;
CREATE INDEX sandboxes_by_request ON sandboxes (claimant, request_id) WHERE request_id IS NOT NULL;
CREATE INDEX live_sandboxes ON sandboxes (attested_at) WHERE revoked = 0;

-- The certificates that claimed or entered each sandbox.
CREATE TABLE entries (
    key_id TEXT NOT NULL REFERENCES clients,
    sandbox TEXT NOT NULL REFERENCES sandboxes,
    PRIMARY KEY (key_id, sandbox)
) STRICT;

CREATE TABLE workspaces (
    name TEXT PRIMARY KEY,
    workload TEXT NOT NULL REFERENCES workloads,
    -- The token that authorises writes under the workspace's storage prefix.
    shelf TEXT NOT NULL,
    sealed_key BLOB NOT NULL,
    -- The latest lease holder, which keeps the lease while it lives, and the lease's number.
    holder TEXT NOT NULL REFERENCES sandboxes,
    lease INTEGER NOT NULL,
    -- The version's number and hash as JSON, which is null until the first save.
    current_version TEXT NOT NULL,
    data_labels TEXT NOT NULL,
    -- Set if a restore found no version. Saving a new one would delete any that the backup lacks.
    in_doubt INTEGER NOT NULL
) STRICT;

CREATE TABLE credentials (
    -- The credential's index in the status lists.
    serial INTEGER PRIMARY KEY,
    sandbox TEXT NOT NULL REFERENCES sandboxes,
    audit INTEGER NOT NULL REFERENCES audit,
    expires INTEGER NOT NULL,
    withdrawn INTEGER NOT NULL
) STRICT;
CREATE INDEX credentials_by_expiry ON credentials (expires);
CREATE INDEX credentials_by_sandbox ON credentials (sandbox, expires);
CREATE INDEX withdrawn_credentials ON credentials (serial) WHERE withdrawn = 1;

-- The latest identity of each sandbox.
CREATE TABLE identities (
    sandbox TEXT PRIMARY KEY REFERENCES sandboxes,
    serial INTEGER NOT NULL REFERENCES credentials,
    identity TEXT NOT NULL,
    -- The number of JWT SVIDs issued since this identity.
    tokens INTEGER NOT NULL
) STRICT;

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    sandbox TEXT NOT NULL REFERENCES sandboxes,
    -- Sealed, since it may hold patient data.
    subject BLOB NOT NULL,
    fingerprint TEXT NOT NULL UNIQUE,
    seed BLOB NOT NULL,
    -- Null until an administrator answers.
    answer TEXT,
    asked_at INTEGER NOT NULL,
    expires INTEGER NOT NULL
) STRICT;
CREATE INDEX approvals_by_sandbox ON approvals (sandbox);

-- The seeds of the records' commitments. Only the storage key turns a seed into its salt.
CREATE TABLE salts (
    audit INTEGER PRIMARY KEY REFERENCES audit,
    seed BLOB NOT NULL
) STRICT;

CREATE TABLE refusals (
    sequence INTEGER PRIMARY KEY,
    sandbox TEXT NOT NULL UNIQUE,
    workload TEXT,
    checks TEXT NOT NULL
) STRICT;
