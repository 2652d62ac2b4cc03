//! Verifies every report under a folder.
//!
//! One thread walks the folder, a few appraise, and the caller prints in the order of the walk. The
//! queues between them are short, so only a few reports are in memory at once.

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
use super::{Appraised, Appraiser, Conclusion};
use crate::input;
use crate::output::{Output, note};

const MAX_THREADS: usize = 16;
const QUEUE_LEN: usize = 32;

/// What became of one entry of a folder.
enum EntryResult {
    Appraised(Box<Appraised>),
    Unreadable(String),
    Ignored(String),
    /// A file of certificates or CRLs, which the reports beside it use.
    Used,
}

type Job = (Entry, SyncSender<(PathBuf, EntryResult)>);

pub(super) fn run(
    folder: &Path,
    appraiser: &Appraiser,
    hint: Option<&str>,
    output: Output,
) -> anyhow::Result<Conclusion> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    note(format_args!("verifying the reports under {}", input::name(folder)));
    let (job_sender, jobs) = mpsc::sync_channel::<Job>(QUEUE_LEN);
    let jobs = Mutex::new(jobs);
    thread::scope(|scope| {
        let (in_order, result_receivers) = mpsc::sync_channel(QUEUE_LEN);
        scope.spawn(move || {
            walk::walk(folder, &mut |entry| {
                let (answer, result_receiver) = mpsc::sync_channel(1);
                in_order.send(result_receiver).is_ok() && job_sender.send((entry, answer)).is_ok()
            })
        });
        for _ in 0..threads {
            scope.spawn(|| work(&jobs, appraiser));
        }
        let mut printer = Printer::start(output)?;
        for result_receiver in result_receivers {
            let (path, result) = result_receiver.recv()?;
            printer.print(&path, result)?;
        }
        printer.finish(folder, hint)
    })
}

fn work(jobs: &Mutex<Receiver<Job>>, appraiser: &Appraiser) {
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok((Entry { path, step }, answer)) = next() {
        let result = process(&path, step, appraiser);
        // If nobody listens, the walk is about to stop.
        drop(answer.send((path, result)));
    }
}

fn process(path: &Path, step: Step, appraiser: &Appraiser) -> EntryResult {
    let neighbours = match step {
        Step::Read(neighbours) => neighbours,
        Step::Done(result) => return result,
    };
    match files::read(path) {
        Found::Report(mut evidence) => neighbours
            .add_to(&mut evidence)
            .and_then(|()| appraiser.appraise(evidence))
            .map_or_else(
                |error| EntryResult::Unreadable(format!("{error:#}")),
                |appraised| EntryResult::Appraised(appraised.into()),
            ),
        Found::Endorsements(_) => EntryResult::Used,
        Found::Damaged(cause) => EntryResult::Unreadable(cause),
        Found::Other(kind) => EntryResult::Ignored(kind),
    }
}
