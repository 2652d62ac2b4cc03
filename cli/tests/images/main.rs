//! `sealroom image inspect`, `diff`, `sign` and `verify`, and `verify --image`, as an auditor runs them.
#![cfg(test)]

mod diff;
mod inspect;
#[path = "../../../igvm/image/tests/parts/mod.rs"]
mod parts;
mod recipe;
#[path = "../verify/scene.rs"]
#[expect(dead_code, reason = "these tests need only a part of it")]
mod scene;
mod sign;
mod verify;
