//! The sites whose cookies a workload gets only as surrogates.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Destination, Egress, Error, secrets};

/// The `[cookies]` table. It grants nothing: a site needs an egress rule like any other.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Cookies {
    /// Besides every destination that gets a brokered credential.
    pub sites: BTreeSet<Destination>,
    /// The names of cookies that the workload gets as they are.
    pub readable: BTreeSet<String>,
}

impl Cookies {
    pub(crate) fn is_empty(&self) -> bool {
        self.sites.is_empty() && self.readable.is_empty()
    }

    pub(crate) fn check(&self, egress: &Egress) -> Result<(), Error> {
        self.readable.iter().try_for_each(|name| secrets::check_name("a cookie", name))?;
        self.sites.iter().try_for_each(|site| secrets::require_https("a cookie", site, egress))
    }
}
