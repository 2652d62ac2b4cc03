//! `sealroom did`.

use std::path::PathBuf;

use anyhow::Context;
use clap::Subcommand;
use sealroom_credentials::Multikey;
use sealroom_credentials::did::{Document, url_of};
use sealroom_sdk::{Client, TrustBundle};

use crate::output::Output;

#[derive(Subcommand)]
pub(crate) enum DidCommand {
    /// Print the document of a did:key, did:web or did:wba
    Resolve {
        /// The DID
        did: String,
        /// The roots of its server's certificate, such as a trust.pem [default: the system's, and
        /// the root of the configuration's trust domain]
        #[arg(long, value_name = "FILE")]
        ca: Option<PathBuf>,
    },
}

pub(crate) fn run(
    DidCommand::Resolve { did, ca }: &DidCommand,
    client: Option<impl FnOnce() -> anyhow::Result<Client>>,
) -> anyhow::Result<()> {
    let did = did.trim().split('#').next().unwrap_or_default();
    let document = if did.starts_with("did:key:") {
        Document::of_key(&Multikey::from_did(did)?)
    } else {
        let url = url_of(did)?;
        let roots = match ca {
            Some(path) => sealroom_https::read_roots(path)?,
            None => web_roots(client.map(|open| open()).transpose()?.as_ref().map(Client::trust)),
        };
        Document::parse(&sealroom_https::fetch(&url, &roots)?, did).context(url)?
    };
    Output { json: true }.report(document.as_json(), "")
}

/// A verifier serves its documents under its anchor (the trust domain's root CA), or under a public
/// CA.
pub(crate) fn web_roots(trust: Option<&TrustBundle>) -> Vec<Vec<u8>> {
    let mut roots = sealroom_https::system_roots();
    roots.extend(trust.map(|trust| trust.anchor_certificate().to_vec()));
    roots
}
