//! The test fixture: an issuer under its anchor (the trust domain's root key), a sandbox, and a
//! forger who holds the issuer's keys.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sealroom_appraisal::{Accepted, Appraiser, Endorsements, Policy, Report, Roots};
use sealroom_credentials::did::WebHost;
use sealroom_credentials::vc::{Signed, StatusUnknown};
use sealroom_credentials::{Cause, Grant, Holder, Issued, Issuer, IssuerKeys, Refusal};
use sealroom_fake_amd::{FakeAmd, Guest};
use sealroom_identity::{Anchor, Credentials, PrivateKey, WorkloadName};
use sealroom_util::{EvidenceKind, Sha256Digest, Timestamp};
use serde_json::Value;

pub(crate) const LIFETIME: Duration = Duration::from_secs(900);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

static ACCEPTED: LazyLock<Accepted> = LazyLock::new(|| {
    let chip = FakeAmd::generate().unwrap();
    let mut endorsements = Endorsements::default();
    endorsements.add_der(chip.intermediate_der()).unwrap();
    endorsements.add_der(chip.leaf_der()).unwrap();
    let policy =
        Policy::default().skipping_measurement().skipping_host_data().skipping_report_data();
    let report = Report::parse(&chip.sign(&Guest::default())).unwrap();
    let appraiser = Appraiser::new(Roots::simulated(chip.root_der()).unwrap());
    appraiser.appraise(&report, &endorsements, &policy, Timestamp::now()).into_accepted().unwrap()
});

pub(crate) struct Scene {
    pub(crate) anchor: Anchor,
    pub(crate) keys: IssuerKeys,
    pub(crate) holder: Holder,
    pub(crate) host: WebHost,
    pub(crate) now: Timestamp,
    stored_keys: Value,
    attester: PrivateKey,
    workload: WorkloadName,
}

impl Scene {
    pub(crate) fn new() -> Self {
        Self::of("example.org", true)
    }

    pub(crate) fn of(domain: &str, simulated: bool) -> Self {
        let now = Timestamp::now();
        let kind = if simulated { EvidenceKind::Simulated } else { EvidenceKind::Amd };
        let root = Credentials::new_anchor(domain.parse().unwrap(), kind, now, DAY).unwrap();
        let anchor = Anchor {
            domain: domain.parse().unwrap(),
            non_confidential: simulated,
            key: root.key().public().clone(),
        };
        let stored = IssuerKeys::generate(&anchor, &root, now, now, DAY).unwrap();
        Self {
            keys: IssuerKeys::open(&stored, &anchor).unwrap(),
            stored_keys: serde_json::from_slice(&stored).unwrap(),
            holder: Holder::generate().unwrap(),
            host: "verifier.example.org:8443".parse().unwrap(),
            attester: PrivateKey::generate().unwrap(),
            workload: "job".parse().unwrap(),
            anchor,
            now,
        }
    }

    pub(crate) fn issuer(&self) -> Issuer<'_> {
        Issuer { anchor: &self.anchor, host: &self.host, keys: &self.keys, now: self.now }
    }

    pub(crate) fn grant(&self) -> Grant<'_> {
        Grant {
            accepted: &ACCEPTED,
            workload: &self.workload,
            policy_hash: Sha256Digest::of(b"policy"),
            attester_key: self.attester.public(),
            did_key: self.holder.key(),
            attested_at: self.now,
            until: self.now.plus(LIFETIME),
            audit_record: 7,
        }
    }

    pub(crate) fn issue(&self, serial: u64) -> Issued {
        self.issuer()
            .issue(&self.grant(), PrivateKey::generate().unwrap().public(), serial)
            .unwrap()
    }

    pub(crate) fn verify(&self, credential: impl AsRef<[u8]>) -> Result<StatusUnknown, Refusal> {
        Signed::read(credential.as_ref())?.verify(&self.anchor, self.now)
    }

    /// `token`, edited and properly signed again with the issuer's key of that name.
    pub(crate) fn forge(
        &self,
        key: &str,
        token: &str,
        edit: impl FnOnce(&mut Value, &mut Value),
    ) -> String {
        let key = hex::decode(self.stored_keys[key]["key"].as_str().unwrap()).unwrap();
        let altered = altered(token, edit);
        let (input, _) = altered.rsplit_once('.').unwrap();
        let signature = PrivateKey::from_pkcs8(&key).unwrap().sign_es384(input.as_bytes()).unwrap();
        format!("{input}.{}", encode(signature))
    }
}

pub(crate) fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// `token` with its header and payload edited, and its old signature.
pub(crate) fn altered(token: &str, edit: impl FnOnce(&mut Value, &mut Value)) -> String {
    let parts: Vec<_> = token.split('.').collect();
    let [mut header, mut payload] = [parts[0], parts[1]].map(|part| {
        serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap()
    });
    edit(&mut header, &mut payload);
    format!("{}.{}.{}", encode(header.to_string()), encode(payload.to_string()), parts[2])
}

pub(crate) fn edited(json: &str, edit: impl FnOnce(&mut Value)) -> String {
    let mut document = serde_json::from_str(json).unwrap();
    edit(&mut document);
    document.to_string()
}

#[track_caller]
pub(crate) fn refused<T>(outcome: Result<T, Refusal>, cause: Cause) {
    let refusal = outcome.map(drop).unwrap_err();
    assert_eq!(refusal.cause, cause, "{refusal}");
}
