-- ../sqlite/2.sql explains the columns. COLLATE "C" makes text sort by its bytes, as in SQLite.
CREATE TABLE confirmations (
    sandbox TEXT COLLATE "C" PRIMARY KEY REFERENCES sandboxes,
    revision BIGINT NOT NULL,
    closing_until BIGINT NOT NULL,
    has_stopped BIGINT NOT NULL
);

ALTER TABLE workspaces ADD COLUMN setup TEXT COLLATE "C" NOT NULL DEFAULT '{}';
ALTER TABLE workspaces ADD COLUMN saved_at BIGINT NOT NULL DEFAULT 0;
UPDATE workspaces SET setup = (SELECT setup FROM sandboxes WHERE id = holder);
