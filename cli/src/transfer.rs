//! The progress of work that is counted in bytes.

use crate::output::note;
use crate::progress::StatusLine;

/// Prints one line for each step, even without a terminal.
#[derive(Default)]
pub(crate) struct Progress {
    step: &'static str,
    line: StatusLine,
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
            self.line = StatusLine::default();
            note(if total > 0 { format!("{step} ({})", size(total)) } else { step.to_owned() });
        } else if total > 0 {
            self.line.draw(|| format!("  {} of {}", size(done), size(total)));
        }
    }
}

/// A progress callback for one copy. It takes the size of each piece.
pub(crate) fn counter(name: String) -> impl FnMut(usize) {
    let mut line = StatusLine::default();
    let mut done = 0;
    move |piece| {
        done += piece as u64;
        line.draw(|| format!("Copying {name}: {}", size(done)));
    }
}
