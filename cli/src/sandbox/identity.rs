//! `sealroom sandbox identity`.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use sealroom_identity::certificates_to_pem;
use sealroom_sdk::{Client, SandboxId};
use sealroom_util::file;

use crate::credential::STATUS_FILE;
use crate::output::{Output, evidence};

#[derive(Args)]
pub(crate) struct IdentityArgs {
    /// The sandbox
    id: SandboxId,
    /// Also write its SVID, DID document and credential into this folder, made if missing
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(super) async fn identity(
    IdentityArgs { id, out }: IdentityArgs,
    client: &Client,
    output: Output,
) -> anyhow::Result<()> {
    let identity = client.identity(id).await?;
    if let Some(folder) = out {
        std::fs::create_dir_all(&folder).with_context(|| folder.display().to_string())?;
        let svid = certificates_to_pem(std::slice::from_ref(&identity.svid));
        let roots = certificates_to_pem(&identity.svid_roots);
        for (name, content) in [
            ("svid.pem", svid.as_bytes()),
            ("bundle.pem", roots.as_bytes()),
            ("did.json", identity.did_document.as_bytes()),
            ("credential.jwt", identity.credential_jwt.as_bytes()),
            ("credential.cose", &identity.credential_cose),
            ("credential.json", identity.credential_json.as_bytes()),
            (STATUS_FILE, identity.status_list.as_bytes()),
        ] {
            file::write_public(&folder.join(name), content)?;
        }
    }
    let sealroom_sdk::Identity { spiffe_id, did_key, did_wba, expires_at, simulated, .. } =
        identity;
    output.report(
        &serde_json::json!({
            "spiffe_id": spiffe_id,
            "did_key": did_key,
            "did_wba": did_wba,
            "expires_at": expires_at,
            "simulated": simulated,
        }),
        format_args!(
            "{spiffe_id}\n{did_key}\n{did_wba}\nIssued on {}; valid until {expires_at}.",
            evidence(simulated)
        ),
    )
}
