//! How far long work has come: one line that is redrawn on a terminal, and elsewhere a line for each step.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::output::note;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Progress {
    step: &'static str,
    drawn: Option<Instant>,
}

pub(crate) fn size(bytes: u64) -> String {
    let (unit, scale) = [("GiB", 30), ("MiB", 20), ("KiB", 10)]
        .into_iter()
        .find(|(_, scale)| bytes >> scale > 0)
        .unwrap_or(("bytes", 0));
    format!("{:.*} {unit}", usize::from(scale > 0), bytes as f64 / f64::from(1 << scale))
}

impl Progress {
    pub(crate) fn show(&mut self, step: &'static str, done: u64, total: u64) {
        if std::mem::replace(&mut self.step, step) != step {
            self.clear();
            note(if total > 0 { format!("{step} ({})", size(total)) } else { step.to_owned() });
        } else if total > 0
            && io::stderr().is_terminal()
            && self.drawn.is_none_or(|at| at.elapsed() > REDRAW_INTERVAL)
        {
            drop(write!(io::stderr(), "\r\x1b[K  {} of {}", size(done), size(total)));
            self.drawn = Some(Instant::now());
        }
    }

    pub(crate) fn clear(&mut self) {
        if self.drawn.take().is_some() {
            drop(write!(io::stderr(), "\r\x1b[K"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
