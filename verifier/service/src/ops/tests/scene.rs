//! A simulated trust domain with one workload, `job`, which `owner` shares with `user`.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{io, mem};

use rusqlite::Connection;
use rusqlite::types::FromSql;
use sealroom_credentials::did::WebHost;
use sealroom_credentials::vc::{Form, Signed, Verified};
use sealroom_credentials::{Cause, HandshakeClaims, Holder, Issued};
use sealroom_fake_amd::{Blueprint, Factory, FakeAmd, Guest, Model};
use sealroom_formats::{Measurement, Sha256Digest, Timestamp};
use sealroom_handshake::{
    BoundEvidence, Challenge, Evidence, Presented, Proof, Prover, Rejection, initiate, respond,
};
use sealroom_identity::{Claim, Credentials, PrivateKey, Role, SandboxId, SpiffeId};
use sealroom_kds::Source;
use sealroom_proto::SecretValue;
use tempfile::TempDir;

use crate::access::{Caller, GuestConnection};
use crate::error::Error;
use crate::installation::{self, Installation};
use crate::ops::identities::Bundles;
use crate::ops::{Admitted, Verifier};
use crate::store::{Definition, Sandbox, Workload};

const MEASUREMENT: [u8; 48] = [1; 48];

pub(super) static FACTORY: LazyLock<Factory> = LazyLock::new(|| Factory::generate().unwrap());
pub(super) static CHIP: LazyLock<FakeAmd> =
    LazyLock::new(|| FACTORY.build(&Blueprint::new(Model::default())).unwrap());

pub(super) struct Scene {
    pub(super) verifier: Verifier,
    pub(super) now: Timestamp,
    pub(super) owner: Client,
    pub(super) user: Client,
    pub(super) state: PathBuf,
    _folder: TempDir,
}

pub(super) struct Client {
    pub(super) credentials: Credentials,
    pub(super) caller: Caller,
}

#[derive(Clone)]
pub(super) struct Vm {
    pub(super) key: PrivateKey,
    pub(super) holder: Arc<Holder>,
    pub(super) launch: Guest,
    /// Changes the report after it is signed.
    pub(super) tamper: fn(&mut [u8]),
    pub(super) chip: FakeAmd,
    pub(super) endorsements: Vec<Vec<u8>>,
}

impl Scene {
    pub(super) fn new() -> Self {
        Self::under(&CHIP)
    }

    /// A trust domain under the root of `chip`.
    pub(super) fn under(chip: &FakeAmd) -> Self {
        Self::found("example.org", chip)
    }

    pub(super) fn of_domain(domain: &str) -> Self {
        Self::found(domain, &CHIP)
    }

    fn found(domain: &str, chip: &FakeAmd) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (state, root) = (folder.path().join("state"), chip.root_der().to_vec());
        let (installation, now) = (Installation::at(state.clone()), Timestamp::now());
        installation
            .create(
                domain.parse().unwrap(),
                installation::Evidence::Simulated(root),
                &web_host(),
                now,
            )
            .unwrap();
        let verifier = installation.open(Source::Offline, web_host()).unwrap();
        let [owner, user] =
            ["owner", "user"].map(|name| Client::new(&installation, &verifier, name, now));
        let scene = Self { verifier, now, owner, user, state, _folder: folder };
        scene.define("job", |_| {}).unwrap();
        scene
    }

    pub(super) fn installation(&self) -> Installation {
        Installation::at(self.state.clone())
    }

    pub(super) fn client(&self, name: &str) -> Client {
        Client::new(&self.installation(), &self.verifier, name, self.now)
    }

    pub(super) fn wait(&mut self, seconds: u64) {
        self.now = self.now.plus(Duration::from_secs(seconds));
    }

    /// Creates or replaces a workload, as its owner.
    pub(super) fn define(
        &self,
        name: &str,
        edit: impl FnOnce(&mut Definition),
    ) -> Result<(), Error> {
        let mut workload = workload(name);
        edit(&mut workload.definition);
        self.verifier
            .define_workload(&self.owner.caller, &workload, &Default::default(), true, self.now)
            .map(drop)
    }

    pub(super) fn put(&self, workload: &str, name: &str, value: &str) -> Result<(), Error> {
        let (workload, name) = (workload.parse().unwrap(), name.parse().unwrap());
        let value = SecretValue::new(value.into());
        self.verifier.put_secret(&self.owner.caller, &workload, &name, &value, self.now)
    }

    pub(super) fn vm(&self, name: &str) -> Vm {
        let key = PrivateKey::generate().unwrap();
        let launch = Guest {
            measurement: MEASUREMENT,
            host_data: workload(name).launch_document(&self.verifier.anchor).host_data(),
            report_id: *Sha256Digest::of(key.public().as_der()).as_bytes(),
            ..Guest::default()
        };
        let endorsements = vec![CHIP.intermediate_der().to_vec(), CHIP.leaf_der().to_vec()];
        Vm {
            key,
            holder: Arc::new(Holder::generate().unwrap()),
            launch,
            tamper: |_| {},
            chip: CHIP.clone(),
            endorsements,
        }
    }

    pub(super) fn connect(&self, vm: &Vm) -> Result<GuestConnection, Error> {
        self.verifier.accept_guest(handshake(vm, &self.verifier.credentials), self.now)
    }

    pub(super) fn enrol(&self, vm: &Vm) -> Result<GuestConnection, Error> {
        let connection = self.connect(vm)?;
        self.verifier.enrol(&connection, self.now).map(|_| connection)
    }

    pub(super) fn claim(&self, client: &Client, claim: Claim) -> Result<Sandbox, Error> {
        let signature = claim.sign(&self.verifier.anchor, client.credentials.key()).unwrap();
        self.verifier.claim(&client.caller, claim, &signature, self.now)
    }

    /// A guest of `job` that `user` has claimed.
    pub(super) fn claimed(&self) -> (Vm, GuestConnection) {
        let vm = self.vm("job");
        let connection = self.enrol(&vm).unwrap();
        self.claim(&self.user, vm.claim()).unwrap();
        (vm, connection)
    }

    pub(super) fn admit(
        &self,
        guest: &GuestConnection,
        client: &Client,
    ) -> Result<Admitted, Error> {
        self.verifier.admit(guest, client.credentials.chain(), 0, self.now)
    }

    pub(super) fn revoke(&self, vm: &Vm) -> Result<Sandbox, Error> {
        self.verifier.revoke(&self.owner.caller, vm.id(), self.now)
    }

    /// A second connection, which sees only what was committed.
    pub(super) fn database(&self) -> Connection {
        Connection::open(self.state.join("verifier.db")).unwrap()
    }

    pub(super) fn execute(&self, statements: &str) {
        self.database().execute_batch(statements).unwrap();
    }

    pub(super) fn column<T: FromSql>(&self, query: &str) -> Vec<T> {
        let database = self.database();
        let mut statement = database.prepare(query).unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    pub(super) fn events(&self) -> Vec<String> {
        self.column("SELECT record ->> 'event' FROM audit ORDER BY sequence")
    }
}

impl Client {
    fn new(installation: &Installation, verifier: &Verifier, name: &str, now: Timestamp) -> Self {
        let credentials = installation.issue_client(&name.parse().unwrap(), now).unwrap();
        let chain = verifier.anchor.check(credentials.chain(), Role::Client).unwrap();
        Self { caller: Caller::new(chain.at(now).unwrap()).unwrap(), credentials }
    }
}

impl Vm {
    pub(super) fn id(&self) -> SandboxId {
        SandboxId::of_report_id(&self.launch.report_id)
    }

    pub(super) fn claim(&self) -> Claim {
        Claim {
            sandbox: self.id(),
            attester_key: self.key.public().clone(),
            workload: "job".parse().unwrap(),
        }
    }
}

impl Prover for Vm {
    fn key(&self) -> &PrivateKey {
        &self.key
    }

    async fn prove(&self, challenge: Challenge) -> io::Result<Proof> {
        let claims = HandshakeClaims::new(self.holder.key()).to_bytes();
        let report_data = *challenge.report_data(&claims).as_bytes();
        let mut report = self.chip.sign(&Guest { report_data, ..self.launch });
        (self.tamper)(&mut report);
        let chain = self.endorsements.clone();
        Ok(Proof::new(Vec::new(), Some(Evidence::sev_snp(report.to_vec(), chain, claims))))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn handshake(vm: &Vm, verifier: &Credentials) -> BoundEvidence {
    let (near, far) = tokio::io::duplex(1 << 16);
    let accept = async |peer: Presented| Ok::<_, Rejection<()>>(peer);
    let (_, (_, guest)) =
        tokio::try_join!(initiate(near, vm, accept), respond(far, verifier, accept)).unwrap();
    guest.evidence().unwrap()
}

pub(super) fn web_host() -> WebHost {
    "id.example.org".parse().unwrap()
}

pub(super) fn workload(name: &str) -> Workload {
    let definition = Definition {
        owner: "owner".parse().unwrap(),
        clients: vec!["user".parse().unwrap()],
        image_id: Sha256Digest::of(b"image"),
        measurements: vec![Measurement::from_bytes(MEASUREMENT)],
        policy: None,
        series: None,
        identity: Default::default(),
    };
    Workload { name: name.parse().unwrap(), definition }
}

/// The released secrets, each as `name=value`.
pub(super) fn released(admitted: &Admitted) -> Vec<String> {
    let secrets = admitted.secrets.iter();
    secrets.map(|(name, value)| format!("{name}={}", value.expose().escape_ascii())).collect()
}

#[track_caller]
pub(super) fn refused<T>(result: Result<T, Error>, kind: fn(String) -> Error, cause: &str) {
    let error = result.map(drop).unwrap_err();
    let same_kind = mem::discriminant(&error) == mem::discriminant(&kind(String::new()));
    assert!(
        same_kind && error.to_string().contains(cause),
        "expected {:?}, found {error:?}",
        kind(cause.into())
    );
}

/// Its verifier's identities, as guests and relying parties meet them.
impl Scene {
    pub(super) fn did_document(&self, vm: &Vm) -> String {
        let domain = self.verifier.anchor.domain.clone();
        let id = SpiffeId { domain, workload: "job".parse().unwrap(), sandbox: vm.id() };
        vm.holder.document(&web_host(), &id, true, self.now).unwrap()
    }

    pub(super) fn issue(
        &self,
        vm: &Vm,
        guest: &GuestConnection,
    ) -> Result<(Issued, Bundles), Error> {
        let key = PrivateKey::generate().unwrap();
        let issued =
            self.verifier.issue_identity(guest, key.public(), self.did_document(vm), self.now);
        issued.map(|(identity, bundles)| (identity.issued, bundles))
    }

    pub(super) fn token(
        &self,
        guest: &GuestConnection,
        audiences: &[&str],
    ) -> Result<String, Error> {
        let audiences: Vec<_> = audiences.iter().map(ToString::to_string).collect();
        let token = self.verifier.issue_jwt_svid(guest, &audiences, self.now)?;
        Ok(String::from_utf8(token.expose().to_vec()).unwrap())
    }

    /// Checks a credential with the status list of this moment.
    pub(super) fn check(&self, issued: &Issued) -> Result<Verified, Cause> {
        let list = self.verifier.status_list(0, Form::Jwt, self.now).unwrap();
        let credential =
            Signed::read(issued.jwt.as_bytes()).unwrap().verify(&self.verifier.anchor, self.now);
        credential.and_then(|it| it.check_status(&list)).map_err(|refusal| refusal.cause)
    }
}
