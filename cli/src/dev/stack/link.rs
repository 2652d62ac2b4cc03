//! Federating one development stack with another.
//!
//! A stack is the local verifier and hostd that `sealroom dev up` starts.

use std::path::PathBuf;

use sealroom_sdk::{TrustBundle, TrustDomain};
use sealroom_util::file;

use super::{HOST_CONTACT, Stack, run_to_completion};
use crate::programs::programs;

/// What another stack needs in order to federate with this one.
pub(crate) struct Contact {
    pub(crate) domain: TrustDomain,
    trust: PathBuf,
    web: String,
    host: Vec<u8>,
}

impl Stack {
    pub(crate) fn contact(&self) -> anyhow::Result<Contact> {
        Ok(Contact {
            domain: TrustBundle::load(&self.trust_bundle())?.anchor().domain.clone(),
            trust: self.trust_bundle(),
            web: self.web_address()?,
            host: file::read(&self.folder.join(HOST_CONTACT), file::MAX_TOML_BYTES)?,
        })
    }

    pub(crate) async fn federate_with(&self, other: &Contact) -> anyhow::Result<()> {
        let url = format!("{}/spiffe/bundle", other.web);
        run_to_completion(
            self.verifier_command(&programs()?)
                .args(["federate", "--url", &url, "--trust"])
                .arg(&other.trust),
        )
        .await?;
        Ok(file::write_private(
            &self.folder.join(format!("hostd/peers/{}.toml", other.domain)),
            &other.host,
        )?)
    }
}
