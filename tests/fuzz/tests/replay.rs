//! A short form of `make fuzz`: each seed, and damaged copies of it.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

use sealroom_fuzz::TARGETS;
use sealroom_util::Sha256Digest;

const DAMAGED_PER_TARGET: usize = 60;

#[test]
fn each_seed_is_taken_and_no_damage_to_it_is_fatal() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        for (number, seed) in seeds.iter().enumerate() {
            assert!((target.run)(seed), "{}, seed {number}", target.name);
        }
        for (round, seed) in seeds.iter().cycle().take(DAMAGED_PER_TARGET).enumerate() {
            let [byte, low, high, ..] = *Sha256Digest::of(&round.to_le_bytes()).as_bytes();
            let mut damaged = seed.clone();
            damaged[usize::from(u16::from_le_bytes([low, high])) % seed.len()] = byte;
            (target.run)(&damaged);
        }
    }
}
