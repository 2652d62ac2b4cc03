//! The rate of the guest's TSC, which under emulation is the host's own.
#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

/// The rate in kHz, measured on first use.
pub fn khz() -> u32 {
    static KHZ: LazyLock<u32> = LazyLock::new(|| {
        let (start, first) = sample(Instant::now, ticks);
        thread::sleep(Duration::from_millis(20));
        let (end, last) = sample(Instant::now, ticks);
        rate(last.wrapping_sub(first), end - start)
    });
    *KHZ
}

/// The time and the counter at one moment.
///
/// Of many tries it keeps the quickest, which the scheduler did not interrupt.
fn sample(mut now: impl FnMut() -> Instant, mut ticks: impl FnMut() -> u64) -> (Instant, u64) {
    let mut attempt = || {
        let before = ticks();
        let time = now();
        (ticks().wrapping_sub(before), time, before)
    };
    let mut best = attempt();
    for _ in 0..64 {
        best = best.min(attempt());
    }
    let (spread, time, before) = best;
    (time, before.wrapping_add(spread / 2))
}

fn rate(ticks: u64, elapsed: Duration) -> u32 {
    let khz = u128::from(ticks) * 1_000_000 / elapsed.as_nanos().max(1);
    u32::try_from(khz).unwrap_or(u32::MAX)
}

fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has RDTSC, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_sample_ignores_tries_that_were_interrupted() {
        let origin = Instant::now();
        let nanos = Cell::new(0);
        let calls = Cell::new(0);
        // A 3 GHz counter. All but one reading of the clock are followed by a long stall.
        let now = || {
            calls.set(calls.get() + 1);
            let time = origin + Duration::from_nanos(nanos.get());
            nanos.set(nanos.get() + if calls.get() == 40 { 0 } else { 5_000_000 });
            time
        };
        let (time, ticks) = sample(now, || nanos.get() * 3);
        assert_eq!(rate(ticks, time - origin), 3_000_000);
    }
}
