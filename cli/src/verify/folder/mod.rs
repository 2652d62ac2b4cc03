//! Verifies every report under a folder.
//!
//! One thread walks, a few judge, and the caller prints in the order of the walk. The queues
//! between them are short, so no more than a few reports are in memory at once.

mod files;
mod neighbours;
mod printer;
mod walk;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread;

use self::files::Found;
use self::printer::Printer;
use self::walk::{Entry, Step};
use super::{Conclusion, Judge, Judged};
use crate::input;
use crate::output::{Output, note};

const MAX_THREADS: usize = 16;
const QUEUE_LEN: usize = 32;

/// What became of one entry of a folder.
enum Fate {
    Judged(Box<Judged>),
    Unreadable(String),
    Ignored(String),
    /// A file of certificates or CRLs, which the reports beside it use.
    Used,
}

type Job = (Entry, SyncSender<(PathBuf, Fate)>);

pub(super) fn run(
    folder: &Path,
    judge: &Judge,
    hint: Option<&str>,
    output: Output,
) -> anyhow::Result<Conclusion> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    note(format_args!("verifying the reports under {}", input::name(folder)));
    let (job_sender, jobs) = mpsc::sync_channel::<Job>(QUEUE_LEN);
    let jobs = Mutex::new(jobs);
    thread::scope(|scope| {
        let (turn_sender, turns) = mpsc::sync_channel(QUEUE_LEN);
        scope.spawn(move || {
            walk::walk(folder, &mut |entry| {
                let (answer, turn) = mpsc::sync_channel(1);
                turn_sender.send(turn).is_ok() && job_sender.send((entry, answer)).is_ok()
            })
        });
        for _ in 0..threads {
            scope.spawn(|| work(&jobs, judge));
        }
        let mut printer = Printer::start(output)?;
        for turn in turns {
            let (path, fate) = turn.recv()?;
            printer.print(&path, fate)?;
        }
        printer.finish(folder, hint)
    })
}

fn work(jobs: &Mutex<Receiver<Job>>, judge: &Judge) {
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok((Entry { path, step }, answer)) = next() {
        let fate = fate_of(&path, step, judge);
        // If nobody listens, the walk is about to stop.
        drop(answer.send((path, fate)));
    }
}

fn fate_of(path: &Path, step: Step, judge: &Judge) -> Fate {
    let neighbours = match step {
        Step::Read(neighbours) => neighbours,
        Step::Settled(fate) => return fate,
    };
    match files::read(path) {
        Found::Report(mut evidence) => {
            neighbours.add_to(&mut evidence).and_then(|()| judge.judge(evidence)).map_or_else(
                |error| Fate::Unreadable(format!("{error:#}")),
                |judged| Fate::Judged(judged.into()),
            )
        }
        Found::Endorsements(_) => Fate::Used,
        Found::Damaged(cause) => Fate::Unreadable(cause),
        Found::Other(kind) => Fate::Ignored(kind),
    }
}
