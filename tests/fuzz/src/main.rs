//! libFuzzer on the target that `SEALROOM_FUZZ` names. `scripts/fuzz.sh` runs it.
#![no_main]

use std::sync::LazyLock;

use sealroom_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("SEALROOM_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        std::process::exit(0)
    })
});

/// Some seeds are valid only under the keys of this run, so each run writes them anew.
fn write_seeds() {
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        std::fs::write(format!("corpus/seed-{number}"), seed).expect("a folder named corpus");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
