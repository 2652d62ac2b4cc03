//! One issue of the sandbox's identity, with the bundles that came with it.

use std::collections::BTreeMap;

use anyhow::Context;
use sealroom_credentials::json;
use sealroom_credentials::spiffe::Bundle;
use sealroom_credentials::vc::{Credential, Subject};
use sealroom_identity::{PrivateKey, SpiffeId, TrustDomain};
use sealroom_proto::{SecretValue, v1};
use sealroom_util::Timestamp;

pub(crate) struct Papers {
    pub(crate) id: SpiffeId,
    pub(crate) issued: v1::Identity,
    /// What its credential says.
    pub(crate) subject: Subject,
    pub(crate) expires_at: Timestamp,
    /// In PKCS#8. The workload gets it, so it proves nothing to any part of Sealroom.
    pub(crate) svid_key: SecretValue,
    /// This trust domain's, and those that the workload federates with.
    pub(crate) bundles: BTreeMap<TrustDomain, Bundle>,
}

impl Papers {
    pub(crate) fn new(
        id: SpiffeId,
        svid_key: &PrivateKey,
        answer: v1::IssueIdentityResponse,
    ) -> anyhow::Result<Self> {
        let parse = |(domain, json): (&String, &String)| {
            anyhow::Ok((domain.parse()?, Bundle::parse(json.as_bytes())?))
        };
        let issued = answer.identity.context("it issued no identity")?;
        let credential: Credential =
            json::typed(&json::parse(issued.credential_json.as_bytes())?, "a credential")?;
        Ok(Self {
            id,
            subject: credential.credential_subject,
            expires_at: Timestamp::from_unix(issued.expires_at)?,
            bundles: answer.bundles.iter().map(parse).collect::<Result<_, _>>()?,
            issued,
            svid_key: SecretValue::new(svid_key.to_pkcs8()?.to_vec()),
        })
    }
}
