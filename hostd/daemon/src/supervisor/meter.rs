//! What a VM has used.

use std::time::Instant;

use super::protocol::Reading;

/// `USER_HZ` is 100 on every architecture that Sealroom runs on.
const MILLIS_PER_TICK: u64 = 10;
/// In proc_pid_stat(5), counted from the field after the name: `utime` and `stime`, then `cutime` and `cstime`.
const OWN_TIME: usize = 11;
const REAPED_TIME: usize = 13;

/// Counts the `living` children of this process, and those that it has reaped.
pub(super) fn read(start: Instant, living: &[u32]) -> Reading {
    let ticks = living.iter().map(|id| ticks(*id, OWN_TIME)).sum::<u64>()
        + ticks(std::process::id(), REAPED_TIME);
    Reading {
        cpu_millis: ticks * MILLIS_PER_TICK,
        age_millis: start.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
    }
}

/// 0 for a process that has gone. The next reading counts its time under the reaped children.
fn ticks(process: u32, field: usize) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.skip(field).take(2).flat_map(str::parse::<u64>).sum()
}
