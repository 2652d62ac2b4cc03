//! Several scenarios in one test. A boot takes 5 to 10 s, so scenarios share a sandbox where they can.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs the named scenarios in order, even after a failure, and then names each one that failed.
#[track_caller]
pub(crate) fn each_of(scenarios: impl IntoIterator<Item = (impl Display, impl FnOnce())>) {
    let mut failed = Vec::new();
    for (name, scenario) in scenarios {
        if catch_unwind(AssertUnwindSafe(scenario)).is_err() {
            eprintln!("the failure above is in the scenario {name}");
            failed.push(name.to_string());
        }
    }
    assert!(failed.is_empty(), "these scenarios failed:\n{}", failed.join("\n"));
}

/// Turns calls into scenarios for [`each_of`], each named by its source text.
macro_rules! scenarios {
    ($($call:expr),+ $(,)?) => {
        [$((stringify!($call), &(|| $call) as &dyn Fn())),+]
    };
}

#[test]
#[should_panic(expected = "these scenarios failed:\nfirst\nlast")]
fn a_failure_hides_no_later_one() {
    let outcomes = [("first", false), ("second", true), ("last", false)];
    each_of(outcomes.map(|(name, passes)| (name, move || assert!(passes))));
}
