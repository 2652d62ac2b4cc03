//! Ties a child process to its parent's life.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Has the kernel kill the child when this process dies, however it dies.
///
/// Linux sends the signal as soon as the *thread* that spawned the child ends. Spawn from a thread
/// that outlives the child, never from one of a pool that retires idle threads.
pub fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // A parent that died before the call above sends no signal.
        if getppid() != Some(parent) {
            return Err(Errno::SRCH.into());
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes two system calls. It neither allocates nor
    // takes a lock.
    unsafe { command.pre_exec(arm) };
}
