//! Transactions over one write connection and a few read connections.
//!
//! Waiting writers share one commit (group commit), and so one wait for the disk. Each runs under
//! its own savepoint, and none returns before that commit.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::{Connection, connect};
use crate::config::DatabaseSettings;
use crate::error::Error;

const READERS: usize = 4;
const MAX_WRITES_PER_COMMIT: usize = 64;

/// `None` at first and after a fault.
type Slot = Option<Box<dyn Connection>>;
type Commit = Arc<OnceLock<Result<(), String>>>;

pub(crate) struct Database {
    settings: DatabaseSettings,
    readers: [Mutex<Slot>; READERS],
    next_reader: AtomicUsize,
    writer: Mutex<Writer>,
    waiting: AtomicUsize,
}

#[derive(Default)]
struct Writer {
    connection: Slot,
    /// The number of writes in the open transaction.
    writes: usize,
    commit: Commit,
}

impl Database {
    pub(crate) fn open(settings: &DatabaseSettings, may_create: bool) -> Result<Self, Error> {
        let writer =
            Writer { connection: Some(connect(settings, may_create)?), ..Writer::default() };
        Ok(Self {
            settings: settings.clone(),
            readers: Default::default(),
            next_reader: AtomicUsize::new(0),
            writer: Mutex::new(writer),
            waiting: AtomicUsize::new(0),
        })
    }

    /// `work` must not start another transaction.
    pub(crate) fn read<T>(
        &self,
        work: impl FnOnce(&mut dyn Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut slot =
            self.readers.iter().find_map(|reader| reader.try_lock().ok()).unwrap_or_else(|| {
                let reader =
                    &self.readers[self.next_reader.fetch_add(1, Ordering::Relaxed) % READERS];
                reader.lock().unwrap_or_else(PoisonError::into_inner)
            });
        let mut connection = self.begin(slot.take(), false)?;
        let result = work(&mut *connection);
        *slot = connection.batch("ROLLBACK").ok().map(|()| connection);
        result
    }

    /// Returns `Ok` only once all that `work` wrote is on disk.
    pub(crate) fn write<T>(
        &self,
        work: impl FnOnce(&mut dyn Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.waiting.fetch_add(1, Ordering::SeqCst);
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        self.waiting.fetch_sub(1, Ordering::SeqCst);
        let commit = Arc::clone(&writer.commit);
        let result = self.join(&mut writer, work).unwrap_or_else(|fault| {
            // Closing the connection rolls back what the others wrote too.
            writer.settle(Err(fault.to_string()));
            Err(fault)
        });
        drop(writer);
        commit.wait().clone().map_err(Error::Internal).and(result)
    }

    /// Uses a new connection, because no transaction may be open during a purge.
    pub(crate) fn purge(&self) -> Result<(), Error> {
        connect(&self.settings, false)?.purge()
    }

    /// Runs `work` in the shared write transaction. The outer error is a failure of that whole
    /// transaction.
    fn join<T>(
        &self,
        writer: &mut Writer,
        work: impl FnOnce(&mut dyn Connection) -> Result<T, Error>,
    ) -> Result<Result<T, Error>, Error> {
        let mut connection = match writer.connection.take() {
            Some(connection) if writer.writes > 0 => connection,
            idle => self.begin(idle, true)?,
        };
        connection.batch("SAVEPOINT write")?;
        let result = catch_unwind(AssertUnwindSafe(|| work(&mut *connection)))
            .map_err(|_| Error::internal("a write panicked"))?;
        let closed = connection.batch(if result.is_ok() {
            "RELEASE write"
        } else {
            "ROLLBACK TO write; RELEASE write"
        });
        if let Err(fault) = closed {
            // A full disk ends the transaction by itself, and only the first error says why.
            return Err(result.err().unwrap_or(fault));
        }
        writer.writes += 1;
        // Every waiting writer also reaches this point, so the last one commits.
        if self.waiting.load(Ordering::SeqCst) == 0 || writer.writes >= MAX_WRITES_PER_COMMIT {
            connection.batch("COMMIT")?;
            writer.settle(Ok(()));
        }
        writer.connection = Some(connection);
        Ok(result)
    }

    /// An idle connection may have outlived its server, so a new one gets a second try.
    fn begin(&self, idle: Slot, writing: bool) -> Result<Box<dyn Connection>, Error> {
        let begin =
            |mut connection: Box<dyn Connection>| connection.begin(writing).map(|()| connection);
        idle.and_then(|idle| begin(idle).ok())
            .map_or_else(|| begin(connect(&self.settings, false)?), Ok)
    }
}

impl Writer {
    /// Ends the shared transaction, and reports `outcome` to every writer that took part.
    fn settle(&mut self, outcome: Result<(), String>) {
        self.writes = 0;
        std::mem::take(&mut self.commit).get_or_init(|| outcome);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::database::params;

    /// Runs three writes in one transaction, the second of them being `second`. Returns which
    /// succeeded, and the rows that are there afterwards.
    fn share(second: fn(&mut dyn Connection) -> Result<(), Error>) -> (Vec<bool>, usize) {
        let folder = tempfile::tempdir().unwrap();
        let database =
            &Database::open(&DatabaseSettings::Sqlite { path: folder.path().join("db") }, true)
                .unwrap();
        database.write(|sql| sql.batch("CREATE TABLE t (n INTEGER)")).unwrap();
        let order = &AtomicUsize::new(0);
        let write = move || {
            let mut position = 0;
            let result = database.write(|sql| {
                position = order.fetch_add(1, Ordering::SeqCst);
                while position == 0 && database.waiting.load(Ordering::SeqCst) < 2 {
                    std::thread::yield_now();
                }
                sql.execute("INSERT INTO t VALUES ($1)", params![position])?;
                if position == 1 { second(sql) } else { Ok(()) }
            });
            (position, result.is_ok())
        };
        let mut results = std::thread::scope(|threads| {
            [(); 3].map(|()| threads.spawn(write)).map(|it| it.join().unwrap())
        });
        results.sort_unstable();
        let mut rows = 0;
        let count = &mut |_| {
            rows += 1;
            Ok(())
        };
        database.read(|sql| sql.each("SELECT n FROM t", &[], count)).unwrap();
        (results.map(|(_, is_ok)| is_ok).to_vec(), rows)
    }

    #[test]
    fn writers_share_a_commit_and_its_fate_but_not_their_refusals() {
        assert_eq!(share(|_| Ok(())), (vec![true, true, true], 3));
        assert_eq!(share(|_| Err(Error::Stale)), (vec![true, false, true], 2));
        assert_eq!(share(|sql| sql.batch("ROLLBACK")), (vec![false, false, true], 1));
        assert_eq!(share(|_| panic!("on purpose")), (vec![false, false, true], 1));
    }
}
