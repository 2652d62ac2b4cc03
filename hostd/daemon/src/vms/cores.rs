//! How much of this host's processors is free for booting warm guests.

/// The cores that neither a runnable thread nor one of the `booting` VMs takes. A VM counts even while
/// it waits for its disk or its verifier. If the load is unknown, no core is idle.
pub(super) fn idle(booting: usize) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    idle_under(&std::fs::read_to_string("/proc/loadavg").unwrap_or_default(), cores, booting)
}

fn idle_under(load: &str, cores: usize, booting: usize) -> usize {
    let runnable =
        load.split(' ').nth(3).and_then(|it| it.split_once('/')?.0.parse::<usize>().ok());
    // The thread that asks is one of them.
    runnable.map_or(0, |threads| cores.saturating_sub(threads.saturating_sub(1).max(booting)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_is_idle_unless_a_thread_or_a_boot_takes_it() {
        let idle =
            |threads, booting| idle_under(&format!("9.0 9.0 9.0 {threads}/99 7\n"), 8, booting);
        assert_eq!([idle(1, 0), idle(4, 0), idle(4, 2), idle(1, 5), idle(30, 0)], [8, 5, 5, 3, 0]);
        assert_eq!(idle_under("", 8, 0), 0);
    }
}
