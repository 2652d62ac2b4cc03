//! A verdict in one word.

use sealroom_appraisal::Verdict;

/// What a file comes to, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conclusion {
    /// Genuine, and as the policy asks.
    Accepted,
    /// Genuine, but not as the policy asks.
    Refused,
    /// A certificate is missing.
    Undecided,
    /// It may hide a forgery.
    Unreadable,
    /// Forged or changed.
    NotGenuine,
}

impl Conclusion {
    /// Of an appraisal.
    pub fn of(verdict: &Verdict) -> Self {
        match verdict.genuine() {
            Some(true) if verdict.is_accepted() => Self::Accepted,
            Some(true) => Self::Refused,
            Some(false) => Self::NotGenuine,
            None => Self::Undecided,
        }
    }

    /// As an exit status.
    pub fn status(self) -> u8 {
        match self {
            Self::Accepted => 0,
            Self::Refused => 1,
            Self::Unreadable => 2,
            Self::NotGenuine => 3,
            Self::Undecided => 4,
        }
    }

    /// As the first word of a report.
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
