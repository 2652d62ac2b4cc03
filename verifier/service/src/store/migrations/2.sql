-- What each claimed guest has last said of itself.
CREATE TABLE confirmations (
    sandbox TEXT PRIMARY KEY REFERENCES sandboxes,
    -- Of the rules and secrets that it obeys.
    revision INTEGER NOT NULL,
    -- Until then it counts as saving its workspace for the last time.
    closing_until INTEGER NOT NULL,
    has_stopped INTEGER NOT NULL
) STRICT;

-- That of the sandbox which saved the current version.
ALTER TABLE workspaces ADD COLUMN setup TEXT NOT NULL DEFAULT '{}';
ALTER TABLE workspaces ADD COLUMN saved_at INTEGER NOT NULL DEFAULT 0;
UPDATE workspaces SET setup = (SELECT setup FROM sandboxes WHERE id = holder);
