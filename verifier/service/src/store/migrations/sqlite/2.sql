-- What each claimed guest last reported about itself.
CREATE TABLE confirmations (
    sandbox TEXT PRIMARY KEY REFERENCES sandboxes,
    -- The revision of the rules and secrets that the guest enforces.
    revision INTEGER NOT NULL,
    -- Until this time the guest counts as saving its workspace for the last time.
    closing_until INTEGER NOT NULL,
    has_stopped INTEGER NOT NULL
) STRICT;

-- The settings of the sandbox that saved the current version.
ALTER TABLE workspaces ADD COLUMN setup TEXT NOT NULL DEFAULT '{}';
ALTER TABLE workspaces ADD COLUMN saved_at INTEGER NOT NULL DEFAULT 0;
UPDATE workspaces SET setup = (SELECT setup FROM sandboxes WHERE id = holder);
