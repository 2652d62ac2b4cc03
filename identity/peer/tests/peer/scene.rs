//! A trust domain, and VMs that it has issued credentials to. The benchmark uses it too.

use std::io;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use sealroom_appraisal::{Appraiser, Endorsements, Report};
use sealroom_credentials::vc::{Form, Signed, Subject};
use sealroom_credentials::{Grant, IssuerKeys};
use sealroom_fake_amd::{FakeAmd, Guest};
use sealroom_identity::{Credentials, PrivateKey};
use sealroom_peer::{
    Endpoint, EvidencePolicy, Identity, Issuer, Policy, Reporter, Revocation, Roots, SandboxId,
    SignedReport, TrustBundle,
};
use sealroom_util::{EvidenceKind, Measurement, Sha256Digest, Timestamp};

pub(crate) const IMAGE: [u8; 48] = [1; 48];
const DAY: Duration = Duration::from_secs(86_400);

pub(crate) static CHIP: LazyLock<FakeAmd> = LazyLock::new(|| FakeAmd::generate().unwrap());

pub(crate) struct Domain {
    pub(crate) trust: TrustBundle,
    keys: IssuerKeys,
    list: Arc<Mutex<Vec<u8>>>,
}

pub(crate) struct Vm {
    pub(crate) identity: Arc<Identity>,
    pub(crate) chip: Arc<Mutex<Processor>>,
    pub(crate) subject: Subject,
    pub(crate) credential: Vec<u8>,
}

pub(crate) struct Processor {
    pub(crate) guest: Guest,
    pub(crate) reports: usize,
    pub(crate) busy: Duration,
}

struct Shared(Arc<Mutex<Processor>>);

impl Reporter for Shared {
    fn report(&mut self, report_data: &[u8; 64]) -> io::Result<SignedReport> {
        let mut processor = self.0.lock().unwrap();
        let start = Instant::now();
        let report = CHIP.sign(&Guest { report_data: *report_data, ..processor.guest }).to_vec();
        processor.reports += 1;
        processor.busy += start.elapsed();
        Ok(SignedReport { report, certificate_table: CHIP.certificate_table() })
    }
}

pub(crate) fn roots() -> Roots {
    Roots::simulated(CHIP.root_der()).unwrap()
}

pub(crate) fn image() -> EvidencePolicy {
    EvidencePolicy::default()
        .expecting_measurements([Measurement::from_bytes(IMAGE)])
        .skipping_host_data()
}

impl Domain {
    pub(crate) fn new(simulated: bool) -> Self {
        let now = Timestamp::now();
        let kind = if simulated { EvidenceKind::Simulated } else { EvidenceKind::Amd };
        let root = Credentials::new_anchor("example.org".parse().unwrap(), kind, now, DAY).unwrap();
        let certificates =
            root.chain().iter().cloned().chain(simulated.then(|| CHIP.root_der().to_vec()));
        let trust = TrustBundle::from_certificates(certificates.collect()).unwrap();
        let keys = IssuerKeys::generate(trust.anchor(), &root, now, now, DAY).unwrap();
        let domain = Self {
            keys: IssuerKeys::open(&keys, trust.anchor()).unwrap(),
            trust,
            list: Arc::default(),
        };
        domain.revoke(&[]);
        domain
    }

    fn signing<T>(&self, sign: impl FnOnce(sealroom_credentials::Issuer<'_>) -> T) -> T {
        let anchor = self.trust.anchor();
        let host = &"id.example.org".parse().unwrap();
        sign(sealroom_credentials::Issuer { anchor, host, keys: &self.keys, now: Timestamp::now() })
    }

    pub(crate) fn revoke(&self, serials: &[u64]) {
        *self.list.lock().unwrap() =
            self.signing(|it| it.status_list(0, serials, Form::Jwt)).unwrap();
    }

    /// `number` makes its ID, and is its credential's serial.
    pub(crate) fn vm(&self, workload: &str, number: u8) -> Vm {
        let guest = Guest { measurement: IMAGE, report_id: [number; 32], ..Guest::default() };
        let report = Report::parse(&CHIP.sign(&guest)).unwrap();
        let chip = Arc::new(Mutex::new(Processor { guest, reports: 0, busy: Duration::ZERO }));
        let identity = Arc::new(Identity::new(Shared(Arc::clone(&chip))).unwrap());

        let endorsements = Endorsements::from_certificate_table(&CHIP.certificate_table()).unwrap();
        let now = Timestamp::now();
        let verdict = Appraiser::new(roots()).appraise(
            &report,
            &endorsements,
            &image().skipping_report_data(),
            now,
        );
        let grant = Grant {
            accepted: &verdict.into_accepted().unwrap(),
            workload: &workload.parse().unwrap(),
            policy_hash: Sha256Digest::of(b"policy"),
            attester_key: identity.public_key(),
            did_key: identity.holder().key(),
            attested_at: now,
            until: now.plus(DAY / 24),
            audit_record: 1,
        };
        let svid = PrivateKey::generate().unwrap();
        let credential =
            self.signing(|it| it.issue(&grant, svid.public(), number.into())).unwrap().cose;
        let checked = Signed::read(&credential).unwrap().verify(self.trust.anchor(), now).unwrap();
        identity.set_credential(credential.clone());
        Vm {
            subject: checked.skip_status().credential().credential_subject.clone(),
            identity,
            chip,
            credential,
        }
    }

    pub(crate) fn allowing(&self, rule: &str) -> Vec<Issuer> {
        let list = Arc::clone(&self.list);
        let revocation = Revocation::fetching(move |_| Ok(list.lock().unwrap().clone()));
        vec![Issuer::new(&self.trust, vec![rule.parse().unwrap()], revocation)]
    }

    /// By evidence, by credential, and by both.
    pub(crate) fn policies(&self, rule: &str) -> [Policy; 3] {
        [
            Policy::evidence(roots(), image()),
            Policy::credential(self.allowing(rule)).unwrap(),
            self.both(rule),
        ]
    }

    /// A policy that requires both fresh evidence and a credential that matches the peer rule
    /// `rule`.
    pub(crate) fn both(&self, rule: &str) -> Policy {
        Policy::both(roots(), image(), self.allowing(rule)).unwrap()
    }
}

impl Vm {
    pub(crate) fn id(&self) -> SandboxId {
        self.subject.spiffe_id.sandbox
    }

    pub(crate) fn endpoint(&self, policy: Policy) -> Endpoint {
        Endpoint::new(Arc::clone(&self.identity), policy)
    }
}
