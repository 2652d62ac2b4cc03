//! What a rule says of what it matches.

use serde::{Deserialize, Serialize};

/// In order of strictness. Of the rules that match, the strictest wins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// The request or command goes ahead.
    #[default]
    Allow,
    /// The owner's webhook decides.
    Webhook,
    /// An administrator decides.
    Ask,
    /// The request or command is refused.
    Deny,
}
