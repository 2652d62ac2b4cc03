//! A development stack's trust domain: initialising it, and its kind of evidence.
//!
//! A stack is the local verifier and hostd that `sealroom dev up` starts. A bring-up trust domain
//! only tests a new SEV-SNP machine: its guests boot OVMF, and their host can enter them.

use std::fs;
use std::path::Path;

use anyhow::ensure;
use sealroom_image::Backend;
use sealroom_sdk::{TrustBundle, TrustDomain};
use sealroom_util::{EvidenceKind, file};
use tokio::process::Command;

use super::{Stack, run_to_completion};

fn kind_of(backend: Backend) -> EvidenceKind {
    match backend {
        Backend::Snp => EvidenceKind::Amd,
        Backend::SnpOvmf => EvidenceKind::BringUp,
        _ => EvidenceKind::Simulated,
    }
}

/// As in the default name of a stack's trust domain.
fn name_of(kind: EvidenceKind) -> &'static str {
    match kind {
        EvidenceKind::Simulated => "simulated",
        EvidenceKind::Amd => "snp",
        EvidenceKind::BringUp => "bring-up",
    }
}

impl Stack {
    /// A trust domain keeps the name and the kind of evidence that it was initialised with.
    pub(crate) fn require_domain(
        &self,
        name: Option<&TrustDomain>,
        backend: Option<Backend>,
    ) -> anyhow::Result<()> {
        let Some(trust) = self.trust()? else { return Ok(()) };
        let folder = self.folder.display();
        let actual = &trust.anchor().domain;
        let kind = trust.evidence_kind();
        if let Some(name) = name {
            ensure!(name == actual, "{folder} holds the trust domain {actual}, not {name}");
        }
        if let Some(backend) = backend {
            ensure!(
                kind_of(backend) == kind,
                "{folder} holds a trust domain for {} evidence, which the backend {backend} does not give",
                name_of(kind)
            );
        }
        Ok(())
    }

    pub(crate) fn is_simulated(&self) -> anyhow::Result<bool> {
        Ok(self.trust()?.is_none_or(|trust| trust.anchor().non_confidential))
    }

    fn trust(&self) -> anyhow::Result<Option<TrustBundle>> {
        let path = self.trust_bundle();
        Ok(path.try_exists()?.then(|| TrustBundle::load(&path)).transpose()?)
    }

    /// Makes the keys that are missing. Each step is atomic, so an interrupted run can be repeated.
    pub(super) async fn install(
        &self,
        domain: Option<&TrustDomain>,
        backend: Backend,
        programs: &Path,
    ) -> anyhow::Result<()> {
        let verifier = || self.verifier_command(programs);
        let host = self.folder.join("hostd");
        let owner = self.folder.join("owner.pem");
        fs::create_dir_all(&host)?;
        let bundle = self.folder.join("verifier/trust.pem");
        if !bundle.try_exists()? {
            let mut init = verifier();
            let kind = kind_of(backend);
            let domain =
                domain.map_or(format!("{}.sealroom.test", name_of(kind)), ToString::to_string);
            init.args(["init", "--trust-domain", &domain, "--web-name", "localhost"]);
            init.arg("--anchor").arg(self.folder.join("verifier/anchor.key"));
            match kind {
                EvidenceKind::Amd => {}
                EvidenceKind::BringUp => {
                    init.arg("--bring-up");
                }
                EvidenceKind::Simulated => {
                    let mut simulator = Command::new(programs.join("sealroom-simulator"));
                    let root = host.join("simulated-root.der");
                    run_to_completion(
                        simulator
                            .arg("--key")
                            .arg(host.join("simulator.key"))
                            .args(["init", "--root-out"])
                            .arg(&root),
                    )
                    .await?;
                    init.arg("--simulated-root").arg(&root);
                }
            }
            run_to_completion(&mut init).await?;
        }
        // Renewed at each start, so that it never expires under a stack that is in use.
        run_to_completion(
            verifier()
                .args(["issue-client", "owner", "--role", "administrator", "--out"])
                .arg(owner),
        )
        .await?;
        let bundle = fs::read(bundle)?;
        file::write_private(&self.trust_bundle(), &bundle)?;
        Ok(file::write_private(&host.join("trust.pem"), &bundle)?)
    }
}
