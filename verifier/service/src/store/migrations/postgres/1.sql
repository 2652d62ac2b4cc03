-- ../sqlite/1.sql explains the columns. COLLATE "C" makes text sort by its bytes, as in SQLite.
CREATE TABLE audit (
    sequence BIGINT PRIMARY KEY,
    record TEXT COLLATE "C" NOT NULL,
    hashes BYTEA NOT NULL,
    sandbox TEXT COLLATE "C"
);
CREATE INDEX receipts ON audit (sandbox, sequence) WHERE sandbox IS NOT NULL;

CREATE TABLE attachments (
    digest TEXT COLLATE "C" PRIMARY KEY,
    first_record BIGINT NOT NULL,
    content BYTEA NOT NULL
);
CREATE INDEX attachments_in_order ON attachments (first_record);

CREATE TABLE epochs (
    first_record BIGINT PRIMARY KEY,
    id TEXT COLLATE "C" NOT NULL,
    first_serial BIGINT NOT NULL,
    held BIGINT NOT NULL
);

CREATE TABLE keys (
    name TEXT COLLATE "C" PRIMARY KEY,
    sealed BYTEA NOT NULL
);

CREATE TABLE clients (
    key_id TEXT COLLATE "C" PRIMARY KEY,
    name TEXT COLLATE "C" NOT NULL,
    role TEXT COLLATE "C" NOT NULL,
    expires BIGINT NOT NULL,
    audit BIGINT NOT NULL REFERENCES audit,
    revoked BIGINT NOT NULL
);

CREATE TABLE partners (
    domain TEXT COLLATE "C" PRIMARY KEY,
    partner TEXT COLLATE "C" NOT NULL,
    bundle TEXT COLLATE "C" NOT NULL
);

CREATE TABLE workloads (
    name TEXT COLLATE "C" PRIMARY KEY,
    host_data BYTEA NOT NULL UNIQUE,
    version BIGINT NOT NULL,
    definition TEXT COLLATE "C" NOT NULL
);

CREATE TABLE workload_versions (
    name TEXT COLLATE "C" NOT NULL REFERENCES workloads,
    version BIGINT NOT NULL,
    changed_at BIGINT NOT NULL,
    changed_by TEXT COLLATE "C" NOT NULL,
    audit BIGINT NOT NULL REFERENCES audit,
    definition TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (name, version)
);

CREATE TABLE secrets (
    workload TEXT COLLATE "C" NOT NULL REFERENCES workloads,
    name TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    stored_at BIGINT NOT NULL,
    in_force BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    sealed BYTEA,
    terms TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (workload, name, version)
);
CREATE INDEX secrets_by_revision ON secrets (workload, revision);
CREATE INDEX secrets_in_force ON secrets (workload, name) WHERE in_force = 1;

CREATE TABLE sandboxes (
    id TEXT COLLATE "C" PRIMARY KEY,
    workload TEXT COLLATE "C" NOT NULL REFERENCES workloads,
    claimant TEXT COLLATE "C",
    revoked BIGINT NOT NULL,
    attester_key BYTEA NOT NULL,
    measurement TEXT COLLATE "C" NOT NULL,
    enrolled_at BIGINT NOT NULL,
    attested_at BIGINT NOT NULL,
    audit BIGINT NOT NULL REFERENCES audit,
    ends_at BIGINT,
    labels TEXT COLLATE "C" NOT NULL,
    request_id TEXT COLLATE "C",
    data_labels TEXT COLLATE "C" NOT NULL,
    setup TEXT COLLATE "C" NOT NULL DEFAULT '{}'
);
CREATE INDEX sandboxes_by_request ON sandboxes (claimant, request_id) WHERE request_id IS NOT NULL;
CREATE INDEX live_sandboxes ON sandboxes (attested_at) WHERE revoked = 0;

CREATE TABLE entries (
    key_id TEXT COLLATE "C" NOT NULL REFERENCES clients,
    sandbox TEXT COLLATE "C" NOT NULL REFERENCES sandboxes,
    PRIMARY KEY (key_id, sandbox)
);

CREATE TABLE workspaces (
    name TEXT COLLATE "C" PRIMARY KEY,
    workload TEXT COLLATE "C" NOT NULL REFERENCES workloads,
    shelf TEXT COLLATE "C" NOT NULL,
    sealed_key BYTEA NOT NULL,
    holder TEXT COLLATE "C" NOT NULL REFERENCES sandboxes,
    lease BIGINT NOT NULL,
    current_version TEXT COLLATE "C" NOT NULL,
    data_labels TEXT COLLATE "C" NOT NULL,
    in_doubt BIGINT NOT NULL
);

CREATE TABLE credentials (
    serial BIGINT PRIMARY KEY,
    sandbox TEXT COLLATE "C" NOT NULL REFERENCES sandboxes,
    audit BIGINT NOT NULL REFERENCES audit,
    expires BIGINT NOT NULL,
    withdrawn BIGINT NOT NULL
);
CREATE INDEX credentials_by_expiry ON credentials (expires);
CREATE INDEX credentials_by_sandbox ON credentials (sandbox, expires);
CREATE INDEX withdrawn_credentials ON credentials (serial) WHERE withdrawn = 1;

CREATE TABLE identities (
    sandbox TEXT COLLATE "C" PRIMARY KEY REFERENCES sandboxes,
    serial BIGINT NOT NULL REFERENCES credentials,
    identity TEXT COLLATE "C" NOT NULL,
    tokens BIGINT NOT NULL
);

CREATE TABLE approvals (
    id TEXT COLLATE "C" PRIMARY KEY,
    sandbox TEXT COLLATE "C" NOT NULL REFERENCES sandboxes,
    subject BYTEA NOT NULL,
    fingerprint TEXT COLLATE "C" NOT NULL UNIQUE,
    seed BYTEA NOT NULL,
    answer TEXT COLLATE "C",
    asked_at BIGINT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX approvals_by_sandbox ON approvals (sandbox);

CREATE TABLE salts (
    audit BIGINT PRIMARY KEY REFERENCES audit,
    seed BYTEA NOT NULL
);

CREATE TABLE refusals (
    sequence BIGINT PRIMARY KEY,
    sandbox TEXT COLLATE "C" NOT NULL UNIQUE,
    workload TEXT COLLATE "C",
    checks TEXT COLLATE "C" NOT NULL
);
