//! What the boot stub (the image's firmware), the image builder and the loaders agree on, and all of the stub's
//! logic that needs no privileged instruction. `docs/boot.md` describes the boot.
#![no_std]
#![forbid(unsafe_code)]

pub mod acceptance;
pub mod boot;
pub mod ghcb;
mod hints;
pub mod linux;
pub mod machine;
pub mod memory;
mod plan;
mod refusal;

pub use hints::{Hints, MEMORY_MIB, RawHints, TSC_KHZ};
pub use plan::{BootPlan, Payload};
pub use refusal::Refusal;
