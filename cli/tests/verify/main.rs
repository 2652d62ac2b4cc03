//! `sealroom verify`, `inspect`, `diff` and `policy`, as an auditor runs them.
#![cfg(test)]

mod folders;
mod hardware;
mod inspect;
mod policies;
mod reports;
mod scene;
