//! Data-classification labels. A sandbox gains the labels of the data that it is given, and may then reach only destinations
//! that are cleared for all of them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use crate::{Error, expected};

/// A kind of data, such as `phi` (protected health information). Case does not matter.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(String);

/// What a sandbox has been given, or what a destination is cleared for.
pub type Labels = BTreeSet<Label>;

impl Label {
    /// The most that one sandbox or secret has.
    pub const MAX_COUNT: usize = 32;
}

impl FromStr for Label {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_plain = (1..=63).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        is_plain
            .then(|| Self(text.to_ascii_lowercase()))
            .ok_or_else(|| expected("a label of 1 to 63 letters, digits, '.', '_' or '-'", text))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

sealroom_util::serde_as_text!(Label);

pub(crate) fn uncleared(what: impl fmt::Display, labels: &Labels) -> Error {
    let labels: Vec<_> = labels.iter().map(|label| label.0.as_str()).collect();
    Error(format!("this sandbox holds labelled data, and {what} lacks cleared_for = {labels:?}"))
}
