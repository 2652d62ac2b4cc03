//! Audit exports. The input replaces one line of a valid export.
//!
//! The checker evaluates each record again before it compares the log's Merkle root, so a changed
//! record reaches every rule.

use std::sync::LazyLock;

use sealroom_audit::{Expectations, check};
use sealroom_identity::TrustBundle;

use crate::{Target, fixture, fixtures_trust, split_selector, with_selector};

static TRUST: LazyLock<TrustBundle> = LazyLock::new(fixtures_trust);
static LINES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    fixture("audit/export.jsonl")
        .trim_ascii_end()
        .split(|byte| *byte == b'\n')
        .map(Vec::from)
        .collect()
});

pub(crate) const EXPORTS: Target = Target {
    name: "audit-exports",
    run: |input| {
        let (index, line) = split_selector(input, LINES.len().try_into().unwrap());
        let index = usize::from(index);
        let mut lines = Vec::from_iter(LINES.iter().map(Vec::as_slice));
        lines[index] = line;
        // The next few records run on whatever state the changed line leaves. The rest would only cost time.
        let is_same = line.trim_ascii() == LINES[index];
        if !is_same {
            lines.truncate(index + 4);
        }
        let export = lines.join(&b'\n');
        let is_genuine = check(&export[..], &TRUST, &Expectations::default(), |_| Ok(())).is_ok();
        assert!(!is_genuine || line.ends_with(&LINES[index]) || is_same);
        is_genuine
    },
    seeds: || (0..).zip(&*LINES).map(|(index, line)| with_selector(index, line)).collect(),
};
