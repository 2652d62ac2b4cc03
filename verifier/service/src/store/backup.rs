//! Backups: every row as a line of JSON, in the same format for both databases, followed by a
//! sealed (encrypted) digest of all the lines.
//!
//! Keys and secrets stay sealed, so a backup is useless without its master key.

use std::io::{BufRead, Read, Write};

use aws_lc_rs::digest::{Context, SHA256};
use sealroom_audit::record::Bytes;
use sealroom_util::{EvidenceKind, Timestamp};
use serde::{Deserialize, Serialize};

use super::Tx;
use super::migrations::{MIGRATIONS, tables};
use crate::database::Value;
use crate::error::Error;
use crate::vault::{Sealed, Vault};

const VERSION: u32 = 1;
const SEAL: &str = "backup";
const MAX_LINE_BYTES: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    SealroomBackup { version: u32, schema: usize, at: Timestamp },
    Row(String, Vec<Value>),
    Seal(Bytes),
}

fn damaged(cause: &str) -> Error {
    Error::Invalid(format!("the backup is damaged: {cause}"))
}

pub(crate) struct Backups<'t, 'c> {
    pub(super) tx: &'t Tx<'c>,
}

impl Backups<'_, '_> {
    pub(crate) fn write(&self, vault: &Vault, mut out: impl Write) -> Result<(), Error> {
        let mut digest = Context::new(&SHA256);
        let mut write = |line: &Line, digest: &mut Context| {
            let line = serde_json::to_string(line)?;
            digest.update(line.as_bytes());
            writeln!(out, "{line}").map_err(Error::internal)
        };
        write(
            &Line::SealroomBackup { version: VERSION, schema: MIGRATIONS.len(), at: self.tx.now },
            &mut digest,
        )?;
        for table in tables(MIGRATIONS) {
            let visit = &mut |row: crate::database::Row| {
                write(&Line::Row(table.to_owned(), row.values), &mut digest)
            };
            self.tx.sql.borrow_mut().each(&format!("SELECT * FROM {table}"), &[], visit)?;
        }
        let seal = vault.seal_key(SEAL, digest.clone().finish().as_ref())?;
        write(&Line::Seal(Bytes(seal.0)), &mut digest)?;
        out.flush().map_err(Error::internal)
    }

    /// Fills an empty database, and begins a new epoch (the part of the audit log since a restore).
    /// `unlock` gets the vault from the restored rows, and says whether the trust domain is
    /// simulated.
    pub(crate) fn restore(
        &self,
        mut input: impl BufRead,
        unlock: impl FnOnce(&Tx<'_>) -> Result<(Vault, EvidenceKind), Error>,
    ) -> Result<Timestamp, Error> {
        self.tx.schema().require_empty()?;
        let mut digest = Context::new(&SHA256);
        let Ok(Some(Line::SealroomBackup { version: VERSION, schema, at })) =
            next_line(&mut input, &mut digest)
        else {
            return Err(Error::Invalid(format!(
                "expected a verifier's backup of version {VERSION}"
            )));
        };
        let migrations = MIGRATIONS.get(..schema).ok_or_else(|| {
            Error::Invalid(format!(
                "the backup has schema version {schema}; a later version of Sealroom wrote it"
            ))
        })?;
        self.tx.schema().migrate(migrations)?;
        let known: Vec<_> = tables(migrations).collect();
        let seal = loop {
            match next_line(&mut input, &mut digest)?.ok_or_else(|| damaged("it ends early"))? {
                Line::Row(table, values) if known.contains(&&*table) && values.len() < 64 => {
                    let placeholders: Vec<_> =
                        (1..=values.len()).map(|number| format!("${number}")).collect();
                    self.tx.execute(
                        &format!("INSERT INTO {table} VALUES ({})", placeholders.join(", ")),
                        &values,
                    )?;
                }
                Line::Seal(seal) => break Sealed(seal.0),
                _ => return Err(damaged("a line is out of place")),
            }
        };
        self.tx.schema().migrate(MIGRATIONS)?;
        let (vault, evidence_kind) = unlock(self.tx)?;
        let is_whole = next_line(&mut input, &mut digest)?.is_none()
            && vault
                .open_key(SEAL, &seal)
                .is_ok_and(|sealed| **sealed == *digest.finish().as_ref());
        if !is_whole {
            return Err(damaged("it was changed after it was sealed"));
        }
        let mut sql = self.tx.sql.borrow_mut();
        Tx { sql: std::cell::RefCell::new(&mut **sql), evidence_kind, now: self.tx.now }
            .epochs()
            .begin_restored(at)
            .map(|()| at)
    }
}

/// Skips blank lines. Every line but the seal goes into `digest`.
fn next_line(input: &mut impl BufRead, digest: &mut Context) -> Result<Option<Line>, Error> {
    loop {
        let mut bytes = Vec::new();
        if input
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes)
            .map_err(Error::internal)?
            == 0
        {
            return Ok(None);
        }
        let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).trim_ascii();
        if !text.is_empty() {
            let line = serde_json::from_slice(text).map_err(|_| damaged("a line is malformed"))?;
            if !matches!(line, Line::Seal(_)) {
                digest.update(text);
            }
            return Ok(Some(line));
        }
    }
}
