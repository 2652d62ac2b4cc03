//! A verdict in one word.

use sealroom_appraisal::Verdict;

/// The result of checking a file, ordered from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conclusion {
    /// Genuine, and it meets the policy.
    Accepted,
    /// Genuine, but it does not meet the policy.
    Refused,
    /// A certificate is missing.
    Undecided,
    /// The file cannot be read. This ranks almost worst, because it may hide a forgery.
    Unreadable,
    /// Forged or changed.
    NotGenuine,
}

impl Conclusion {
    /// The conclusion of an appraisal's verdict.
    pub fn of(verdict: &Verdict) -> Self {
        match verdict.genuine() {
            Some(true) if verdict.is_accepted() => Self::Accepted,
            Some(true) => Self::Refused,
            Some(false) => Self::NotGenuine,
            None => Self::Undecided,
        }
    }

    /// The exit status that commands use for this conclusion.
    pub fn status(self) -> u8 {
        match self {
            Self::Accepted => 0,
            Self::Refused => 1,
            Self::Unreadable => 2,
            Self::NotGenuine => 3,
            Self::Undecided => 4,
        }
    }

    /// The label that starts the printed result.
    pub fn label(self) -> &'static str {
        match self {
            Self::Accepted => "ACCEPTED",
            Self::Refused => "REFUSED",
            Self::Undecided => "CANNOT DECIDE",
            Self::Unreadable => "UNREADABLE",
            Self::NotGenuine => "NOT GENUINE",
        }
    }
}
