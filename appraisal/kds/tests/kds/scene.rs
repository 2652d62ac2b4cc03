//! The test fixture: a fake key service that serves one chip's certificates, an empty cache, and
//! short retry delays.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use sealroom_appraisal::{Appraiser, Endorsements, Policy, Report, Roots, Verdict};
use sealroom_fake_amd::{Blueprint, Factory, FakeAmd, Guest, Model};
use sealroom_fake_kds::{FakeKds, Reply, crl_path, numbered_crl};
use sealroom_kds::{FetchPolicy, KeyService, Limits, Source};
use sealroom_util::Timestamp;
use tempfile::TempDir;

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);
/// The serial number of every fake intermediate.
pub(crate) const INTERMEDIATE: u64 = 2;

pub(crate) static FACTORY: LazyLock<Factory> = LazyLock::new(|| Factory::generate().unwrap());
pub(crate) static FORGER: LazyLock<Factory> = LazyLock::new(|| Factory::generate().unwrap());

pub(crate) struct Scene {
    pub(crate) kds: FakeKds,
    pub(crate) cache: TempDir,
    pub(crate) model: Model,
    pub(crate) chip: FakeAmd,
    pub(crate) appraiser: Appraiser,
    pub(crate) limits: Limits,
    pub(crate) fetch_policy: FetchPolicy,
    pub(crate) at: Timestamp,
}

pub(crate) struct Appraised {
    pub(crate) verdict: Verdict,
    pub(crate) problems: String,
}

impl Scene {
    pub(crate) fn new() -> Self {
        Self::of(Model::default())
    }

    pub(crate) fn of(model: Model) -> Self {
        let chip = FACTORY.build(&Blueprint::new(model.clone())).unwrap();
        let mut limits = Limits::default();
        // No test meets these deadlines unless it shortens them.
        limits.connect = DAY;
        limits.request = DAY;
        limits.lookup = DAY;
        limits.back_off = Duration::from_millis(5);
        limits.remember = Duration::ZERO;
        let scene = Self {
            kds: FakeKds::start().unwrap(),
            cache: TempDir::new().unwrap(),
            appraiser: Appraiser::new(Roots::simulated(chip.root_der()).unwrap()),
            model,
            chip,
            limits,
            fetch_policy: FetchPolicy::Certificates,
            at: "2030-06-01".parse().unwrap(),
        };
        scene.kds.publish(&scene.model, &scene.chip);
        scene.serve_crl(1, &[]);
        scene
    }

    /// Publishes another chip, or the same at other patch levels.
    pub(crate) fn sibling(&self, edit: impl FnOnce(&mut Model)) -> (Model, Report) {
        let mut model = self.model.clone();
        edit(&mut model);
        let chip = FACTORY.build(&Blueprint::new(model.clone())).unwrap();
        self.kds.publish(&model, &chip);
        (model, report_of(&chip))
    }

    /// Valid from a day before the scene's time to a day after.
    pub(crate) fn crl(&self, signer: &Factory, number: u8, revoked: &[u64]) -> Vec<u8> {
        let spec = numbered_crl(number, self.at.minus(DAY), self.at.plus(DAY), revoked);
        signer.crl(&Blueprint::new(self.model.clone()), &spec).unwrap()
    }

    pub(crate) fn serve_crl(&self, number: u8, revoked: &[u64]) {
        self.kds.serve(&crl_path(&self.model), Reply::Body(self.crl(&FACTORY, number, revoked)));
    }

    /// A new client on the scene's cache, as another process would be.
    pub(crate) fn client(&self, source: Source) -> KeyService {
        KeyService::new(source, Some(self.cache.path().to_owned()), self.limits)
    }

    pub(crate) fn online(&self) -> KeyService {
        self.client(Source::At(self.kds.url().parse().unwrap()))
    }

    pub(crate) fn offline(&self) -> KeyService {
        self.client(Source::Offline)
    }

    pub(crate) fn report(&self) -> Report {
        report_of(&self.chip)
    }

    pub(crate) fn chain(&self) -> [&[u8]; 2] {
        [self.chip.leaf_der(), self.chip.intermediate_der()]
    }

    pub(crate) fn appraise(
        &self,
        client: &KeyService,
        report: &Report,
        given: &[&[u8]],
    ) -> Appraised {
        let mut set = Endorsements::default();
        given.iter().for_each(|der| set.add_der(der).unwrap());
        let problems =
            client.complete(report, &self.appraiser, &mut set, self.at, self.fetch_policy);
        Appraised {
            verdict: self.appraiser.appraise(report, &set, &Policy::default(), self.at),
            problems: problems.iter().map(|problem| format!("{problem}\n")).collect(),
        }
    }

    /// The scene's own report, with no certificate.
    pub(crate) fn bare(&self, client: &KeyService) -> Appraised {
        self.appraise(client, &self.report(), &[])
    }

    /// The cached files whose names start with `prefix`.
    pub(crate) fn cached(&self, prefix: &str) -> Vec<PathBuf> {
        let mut files = files_under(self.cache.path());
        files.retain(|path| path.file_name().unwrap().to_str().unwrap().starts_with(prefix));
        files
    }
}

impl Appraised {
    #[track_caller]
    pub(crate) fn is_genuine(&self) {
        assert_eq!((self.verdict.genuine(), self.problems.as_str()), (Some(true), ""));
    }

    #[track_caller]
    pub(crate) fn is(&self, genuine: Option<bool>, problem: &str) {
        assert_eq!(self.verdict.genuine(), genuine, "{}", self.problems);
        assert!(self.problems.contains(problem), "expected {problem:?} in {:?}", self.problems);
    }

    pub(crate) fn outcome(&self, name: &str) -> String {
        self.verdict.checks().iter().find(|check| check.name == name).unwrap().outcome.to_string()
    }
}

pub(crate) fn report_of(chip: &FakeAmd) -> Report {
    Report::parse(&chip.sign(&Guest::default())).unwrap()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}
