//! The test fixture: a simulated trust domain with one workload, `job`, which `owner` shares with
//! `user`. A scene's log is replayed when it is dropped, so every test also exercises the audit
//! checker.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{io, mem};

use sealroom_audit::{Checkpoint, Expectations, Summary};
use sealroom_credentials::did::WebHost;
use sealroom_credentials::vc::{Form, Signed, Verified};
use sealroom_credentials::{Cause, HandshakeClaims, Holder, Issued};
use sealroom_fake_amd::{Blueprint, Factory, FakeAmd, Guest, Model};
use sealroom_handshake::{
    BoundEvidence, Challenge, Evidence, Proof, Prover, Rejection, UnverifiedProof, initiate,
    respond,
};
use sealroom_identity::tls::TlsKey;
use sealroom_identity::{Claim, Credentials, PrivateKey, Role, SandboxId, SpiffeId};
use sealroom_kds::Source;
use sealroom_proto::SecretValue;
use sealroom_util::{Measurement, Sha256Digest, Timestamp};
use tempfile::TempDir;

use crate::access::{Caller, GuestConnection};
use crate::config::Config;
use crate::database::{self, Connection, FromValue};
use crate::error::Error;
use crate::installation::{self, InitOptions, Installation, Unlocked};
use crate::ops::identities::Bundles;
use crate::ops::{Admitted, Replace, Verifier};
use crate::store::{ClaimTerms, Definition, Sandbox, Workload};

const MEASUREMENT: [u8; 48] = [1; 48];

pub(super) static FACTORY: LazyLock<Factory> = LazyLock::new(|| Factory::generate().unwrap());
pub(super) static CHIP: LazyLock<FakeAmd> =
    LazyLock::new(|| FACTORY.build(&Blueprint::new(Model::default())).unwrap());

pub(crate) struct Scene {
    pub(crate) verifier: Verifier,
    pub(crate) now: Timestamp,
    pub(super) owner: Client,
    pub(super) user: Client,
    pub(super) state: PathBuf,
    /// Set once a test has edited the database directly.
    is_damaged: AtomicBool,
    _folder: TempDir,
}

pub(super) struct Client {
    pub(super) credentials: Credentials,
    pub(super) caller: Caller,
}

#[derive(Clone)]
pub(super) struct Vm {
    pub(super) key: PrivateKey,
    /// The guest's DID key.
    pub(super) holder: Arc<Holder>,
    pub(super) launch: Guest,
    /// Changes the report after it is signed.
    pub(super) tamper: fn(&mut [u8]),
    pub(super) is_returning: bool,
    /// Shows a report that was made for another connection.
    pub(super) replays: bool,
    pub(super) chip: FakeAmd,
    pub(super) endorsements: Vec<Vec<u8>>,
}

impl Scene {
    pub(crate) fn new() -> Self {
        Self::under(&CHIP)
    }

    /// A trust domain under the root of `chip`.
    pub(super) fn under(chip: &FakeAmd) -> Self {
        Self::initialise("example.org", installation::Evidence::Simulated(chip.root_der().to_vec()))
    }

    pub(super) fn of_domain(domain: &str) -> Self {
        Self::initialise(domain, installation::Evidence::Simulated(CHIP.root_der().to_vec()))
    }

    pub(super) fn initialise(domain: &str, evidence: installation::Evidence) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let state = folder.path().join("state");
        let now = Timestamp::now();
        let installation = empty_installation(&state);
        installation.create(init_options(domain, evidence), now).unwrap();
        let unlocked = installation.unlock().unwrap();
        let verifier = unlocked.verifier(Source::Offline, web_host()).unwrap();
        let [owner, user] = [("owner", Role::Administrator), ("user", Role::Client)]
            .map(|(name, role)| Client::new(&unlocked, &verifier, name, role, now));
        let scene =
            Self { verifier, now, owner, user, state, is_damaged: false.into(), _folder: folder };
        scene.define("job", |_| {}).unwrap();
        scene
    }

    pub(super) fn installation(&self) -> Unlocked {
        Installation::at(self.state.clone()).unlock().unwrap()
    }

    /// Another verifier on the same state, as after a restart.
    pub(super) fn open(&self) -> anyhow::Result<Verifier> {
        Installation::at(self.state.clone()).unlock()?.verifier(Source::Offline, web_host())
    }

    pub(super) fn client(&self, name: &str) -> Client {
        self.client_as(name, Role::Client)
    }

    pub(super) fn client_as(&self, name: &str, role: Role) -> Client {
        Client::new(&self.installation(), &self.verifier, name, role, self.now)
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
            .define_workload(
                &self.owner.caller,
                &workload,
                &Default::default(),
                Replace::DroppingRestrictions,
                self.now,
            )
            .map(drop)
    }

    pub(super) fn put(&self, workload: &str, name: &str, value: &str) -> Result<(), Error> {
        let workload = workload.parse().unwrap();
        let name = name.parse().unwrap();
        let value = SecretValue::new(value.into());
        self.verifier
            .put_secret(&self.owner.caller, &workload, &name, &value, &Default::default(), self.now)
            .map(drop)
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
            is_returning: false,
            replays: false,
            chip: CHIP.clone(),
            endorsements,
        }
    }

    pub(super) fn connect(&self, vm: &Vm) -> Result<GuestConnection, Error> {
        self.verifier.accept_guest(
            handshake(vm, &self.verifier.credentials),
            vm.is_returning,
            self.now,
        )
    }

    pub(super) fn enrol(&self, vm: &Vm) -> Result<GuestConnection, Error> {
        let connection = self.connect(vm)?;
        self.verifier.enrol(&connection, self.now).map(|_| connection)
    }

    pub(super) fn claim(&self, client: &Client, claim: Claim) -> Result<Sandbox, Error> {
        self.claim_on(client, claim, &ClaimTerms::default())
    }

    pub(super) fn claim_on(
        &self,
        client: &Client,
        claim: Claim,
        terms: &ClaimTerms,
    ) -> Result<Sandbox, Error> {
        let signature = claim.sign(&self.verifier.anchor, client.credentials.key()).unwrap();
        self.verifier
            .claim(&client.caller, claim, &signature, terms, self.now)
            .map(|(sandbox, _)| sandbox)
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
    pub(super) fn database(&self) -> Box<dyn Connection> {
        database::connect(
            &Config::load(&self.state.join("verifier.toml"), &self.state).unwrap().database,
            false,
        )
        .unwrap()
    }

    /// Goes behind the verifier's back, so the log is not replayed at the end.
    pub(super) fn execute(&self, statements: &str) {
        self.is_damaged.store(true, Ordering::Relaxed);
        self.database().batch(statements).unwrap();
    }

    /// Makes each new record fail, at once or at its commit, until the next call with `None`.
    pub(super) fn break_the_log(&self, at_commit: Option<bool>) {
        self.database().batch(match (at_commit, is_on_postgres()) {
            (None, false) => "DROP TRIGGER fault",
            (None, true) => "DROP TABLE IF EXISTS nothing CASCADE; ALTER TABLE audit DROP CONSTRAINT IF EXISTS fault",
            (Some(false), false) => "CREATE TRIGGER fault BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'fault'); END",
            (Some(false), true) => "ALTER TABLE audit ADD CONSTRAINT fault CHECK (false) NOT VALID",
            (Some(true), false) => "CREATE TABLE dangling (name TEXT REFERENCES workloads DEFERRABLE INITIALLY DEFERRED);
                CREATE TRIGGER fault AFTER INSERT ON audit BEGIN INSERT INTO dangling VALUES ('none'); END",
            (Some(true), true) => "CREATE TABLE nothing (n BIGINT PRIMARY KEY);
                ALTER TABLE audit ADD FOREIGN KEY (sequence) REFERENCES nothing DEFERRABLE INITIALLY DEFERRED NOT VALID",
        }).unwrap();
    }

    pub(crate) fn column<T: FromValue>(&self, query: &str) -> Vec<T> {
        let mut values = Vec::new();
        let keep = &mut |row: database::Row| {
            values.push(T::from_value(&row.values[0]).unwrap());
            Ok(())
        };
        self.database().each(query, &[], keep).unwrap();
        values
    }

    pub(super) fn records(&self) -> Vec<serde_json::Value> {
        self.column::<String>("SELECT record FROM audit ORDER BY sequence")
            .iter()
            .map(|text| text.parse().unwrap())
            .collect()
    }

    /// The events after initialisation, except for issued client certificates.
    pub(super) fn events(&self) -> Vec<String> {
        let events = self
            .records()
            .into_iter()
            .skip(1)
            .map(|record| record["event"].as_str().unwrap().to_owned());
        events.filter(|event| event != "client_issued").collect()
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint::open(
            self.verifier.checkpoint(0, self.now).unwrap().0.as_bytes(),
            &self.verifier.anchor,
        )
        .unwrap()
    }

    pub(super) fn export(&self) -> String {
        let checkpoint = self.checkpoint();
        let mut export = sealroom_audit::export::header(&checkpoint) + "\n";
        let mut next = 0;
        while next < checkpoint.size() {
            let page;
            (page, next) = self
                .verifier
                .store
                .read(self.now, |tx| tx.log().export(next, checkpoint.size()))
                .unwrap();
            export += str::from_utf8(&page).unwrap();
        }
        export
    }

    pub(super) fn audit(
        &self,
        export: impl AsRef<[u8]>,
        kept: &[Checkpoint],
    ) -> Result<Summary, sealroom_audit::Error> {
        let mut expected = Expectations::default();
        expected.checkpoints = kept.to_vec();
        sealroom_audit::check(export.as_ref(), &self.verifier.trust, &expected, |_| Ok(()))
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if !std::thread::panicking() && !*self.is_damaged.get_mut() {
            self.audit(self.export(), &[]).unwrap();
        }
    }
}

fn is_on_postgres() -> bool {
    std::env::var_os(super::POSTGRES).is_some()
}

pub(super) fn init_options(domain: &str, evidence: installation::Evidence) -> InitOptions {
    InitOptions {
        domain: domain.parse().unwrap(),
        evidence,
        web_host: web_host(),
        anchor_file: None,
    }
}

/// An installation whose database is empty, and of the kind that this run of the suite uses.
pub(super) fn empty_installation(state: &Path) -> Installation {
    let mut config = "version = 1\n".to_owned();
    let schema =
        format!("s{:.16}", Sha256Digest::of(state.as_os_str().as_encoded_bytes()).to_string());
    if let Ok(server) = std::env::var(super::POSTGRES) {
        config += &format!(
            "[database.postgres]\nconnection = \"{server} options='-c search_path={schema}'\""
        );
    }
    std::fs::create_dir_all(state)
        .and_then(|()| std::fs::write(state.join("verifier.toml"), config))
        .unwrap();
    if is_on_postgres() {
        let settings = Config::load(&state.join("verifier.toml"), state).unwrap().database;
        database::connect(&settings, false)
            .unwrap()
            .batch(&format!("CREATE SCHEMA {schema}"))
            .unwrap();
    }
    Installation::at(state.to_owned())
}

impl Client {
    fn new(
        installation: &Unlocked,
        verifier: &Verifier,
        name: &str,
        role: Role,
        now: Timestamp,
    ) -> Self {
        let credentials = installation
            .issue_client(&name.parse().unwrap(), role, Duration::from_hours(24), now)
            .unwrap();
        let chain = verifier.anchor.check_client(credentials.chain()).unwrap();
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
    fn key(&self) -> &dyn TlsKey {
        &self.key
    }

    async fn prove(&self, challenge: Challenge) -> io::Result<Proof> {
        let claims = HandshakeClaims::new(self.holder.key()).to_bytes();
        let report_data =
            if self.replays { [7; 64] } else { *challenge.report_data(&claims).as_bytes() };
        let mut report = self.chip.sign(&Guest { report_data, ..self.launch });
        (self.tamper)(&mut report);
        let chain = self.endorsements.clone();
        Ok(Proof::new(Vec::new(), Some(Evidence::sev_snp(report.to_vec(), chain, claims))))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn handshake(vm: &Vm, verifier: &Credentials) -> BoundEvidence {
    let (near, far) = tokio::io::duplex(1 << 16);
    let accept = async |peer: UnverifiedProof| Ok::<_, Rejection<()>>(peer);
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
        rules: Default::default(),
        locked: false,
        retired: Vec::new(),
    };
    Workload { name: name.parse().unwrap(), version: 0, definition }
}

/// The released secrets, each as `name=value`.
pub(super) fn released(admitted: &Admitted) -> Vec<String> {
    let secrets = admitted.secrets.iter();
    secrets.map(|(name, value)| format!("{name}={}", value.expose().escape_ascii())).collect()
}

/// Asserts that `result` is an error of this `kind` whose text contains `cause`.
#[track_caller]
pub(crate) fn refused<T>(result: Result<T, Error>, kind: fn(String) -> Error, cause: &str) {
    let error = result.map(drop).unwrap_err();
    let same_kind = mem::discriminant(&error) == mem::discriminant(&kind(String::new()));
    assert!(
        same_kind && error.to_string().contains(cause),
        "expected {:?}, found {error:?}",
        kind(cause.into())
    );
}

/// Helpers that issue and check identities, as guests and relying parties would.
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
