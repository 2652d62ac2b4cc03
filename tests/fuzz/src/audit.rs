//! Audit exports. The input takes the place of one line of a sound export.
//!
//! Records are replayed before the root is compared, so a changed one meets every rule.

use std::sync::LazyLock;

use sealroom_audit::{Expectations, check};
use sealroom_identity::TrustBundle;

use crate::{Target, fixture, fixtures_trust, in_mode, mode};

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
        let (place, line) = mode(input, LINES.len().try_into().unwrap());
        let place = usize::from(place);
        let mut lines = Vec::from_iter(LINES.iter().map(Vec::as_slice));
        lines[place] = line;
        // The next few records meet whatever state it leaves. The rest would only cost time.
        let is_same = line.trim_ascii() == LINES[place];
        if !is_same {
            lines.truncate(place + 4);
        }
        let export = lines.join(&b'\n');
        let is_genuine = check(&export[..], &TRUST, &Expectations::default(), |_| Ok(())).is_ok();
        assert!(!is_genuine || line.ends_with(&LINES[place]) || is_same);
        is_genuine
    },
    seeds: || (0..).zip(&*LINES).map(|(place, line)| in_mode(place, line)).collect(),
};
