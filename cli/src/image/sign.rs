//! `sealroom image keygen`, `sign` and `verify`.

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use sealroom_identity::{ImageName, PrivateKey, PublicKey};
use sealroom_image::{INPUTS_FILE, Image, ImageError, Platform, REFERENCE_FILE, SBOM_FILE};
use sealroom_image_inspect::{Folder, InspectError};
use sealroom_reference::{LaunchDigest, MAX_BYTES, ReferenceValues, Signed};
use sealroom_util::file::{self, FileError};
use serde_json::json;

use crate::output::{Output, note};

const NOT_AS_SIGNED: u8 = 3;

#[derive(Debug, Args)]
pub(crate) struct KeygenArgs {
    /// The private key to write. The public key goes to FILE.pub
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

#[derive(Debug, Args)]
pub(crate) struct SignArgs {
    /// The image's folder, which gets the file reference.cose
    folder: PathBuf,
    /// A P-384 private key in PEM, such as `image keygen` writes
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The series of images that this one belongs to
    #[arg(long)]
    name: ImageName,
    /// The image's version in that series. Each new image needs a higher one
    #[arg(long, value_name = "N")]
    version: u32,
}

#[derive(Debug, Args)]
pub(crate) struct VerifyArgs {
    /// The image's folder
    folder: PathBuf,
    /// The public key of a trusted signer
    #[arg(long, value_name = "FILE", required = true)]
    signer: Vec<PathBuf>,
    /// Signed reference values from elsewhere, to check a folder that you built yourself
    #[arg(long, value_name = "FILE")]
    reference: Option<PathBuf>,
}

pub(super) fn keygen(KeygenArgs { out }: KeygenArgs, output: Output) -> anyhow::Result<()> {
    let public = out.with_added_extension("pub");
    for path in [&out, &public] {
        ensure!(!path.try_exists()?, "{} exists, and a key is never overwritten", path.display());
    }
    let key = PrivateKey::generate()?;
    key.save(&out)?;
    std::fs::write(&public, key.public().to_pem()).with_context(|| public.display().to_string())?;
    let id = key.public().id();
    let shown = public.display();
    output.done(
        &json!({ "key_id": id, "public_key": shown.to_string() }),
        format!("The public half of key {id} is in {shown}."),
    )
}

pub(super) fn sign(
    SignArgs { folder, key, name, version }: SignArgs,
    output: Output,
) -> anyhow::Result<()> {
    let key = PrivateKey::load(&key)?;
    let values = describe(&Image::open(&folder)?, name, version)?;
    file::write_public(&folder.join(REFERENCE_FILE), &values.sign(&key)?)?;
    report(&values, key.public(), "is signed as", output)
}

pub(super) fn verify(arguments: VerifyArgs, output: Output) -> anyhow::Result<ExitCode> {
    let signers =
        arguments.signer.iter().map(|path| PublicKey::load(path)).collect::<Result<Vec<_>, _>>()?;
    let image = Image::open(&arguments.folder)?;
    let (document, reference) = match arguments.reference {
        Some(path) => (file::read(&path, MAX_BYTES as u64)?, path),
        None => {
            (image.read(REFERENCE_FILE, MAX_BYTES as u64)?, image.folder().join(REFERENCE_FILE))
        }
    };
    match check(&image, &document, &signers) {
        Ok(signed) => report(signed.values(), signed.signer(), "is, in every byte,", output)
            .map(|()| ExitCode::SUCCESS),
        Err(error) if is_unreadable(&error) => Err(error),
        Err(error) => {
            let reason = format!("{error:#}");
            note(format!(
                "error: {} does not match {}: {reason}",
                image.folder().display(),
                reference.display()
            ));
            if output.json {
                output.report(&json!({ "verified": false, "reason": reason }), "")?;
            }
            Ok(ExitCode::from(NOT_AS_SIGNED))
        }
    }
}

/// A file that cannot be read is not known to differ.
fn is_unreadable(error: &anyhow::Error) -> bool {
    error.is::<FileError>()
        || matches!(error.downcast_ref(), Some(ImageError::File(_)))
        || matches!(
            error.downcast_ref(),
            Some(InspectError::File(_) | InspectError::Image(ImageError::File(_)))
        )
}

fn check(image: &Image, document: &[u8], signers: &[PublicKey]) -> anyhow::Result<Signed> {
    fn same<T: PartialEq + Debug>(what: &str, expected: &T, actual: &T) -> anyhow::Result<()> {
        ensure!(expected == actual, "{what}: expected {expected:?}, found {actual:?}");
        Ok(())
    }

    let signed = Signed::verify(document, signers)?;
    let expected = signed.values();
    let actual = describe(image, expected.name.clone(), expected.version)?;
    for (name, digest) in &expected.files {
        same(
            name,
            digest,
            actual.files.get(name).with_context(|| format!("{name:?} is missing"))?,
        )?;
    }
    same("image ID", &expected.image_id, &actual.image_id)?;
    same("launch digests", &expected.digests, &actual.digests)?;
    ensure!(*expected == actual, "the signed inputs or SBOM are not the folder's");
    Ok(signed)
}

/// Computes every value from the files, and trusts nothing that the image's index (`image.json`)
/// says.
fn describe(image: &Image, name: ImageName, version: u32) -> anyhow::Result<ReferenceValues> {
    // These checks limit each file's size, so they come before hashing with sizes from the index.
    Folder::open(image.folder())?.check_files()?;
    let inputs = read_json(image, INPUTS_FILE)?;
    let sbom = read_json(image, SBOM_FILE)?;
    image.verify_files()?;
    let mut digests = Vec::new();
    for platform in Platform::ALL {
        for vcpus in image.vcpu_counts(platform) {
            digests.push(LaunchDigest {
                platform,
                vcpus,
                measurement: image.measure(platform, vcpus)?,
            });
        }
    }
    Ok(ReferenceValues {
        name,
        version,
        image_id: image.id(),
        digests,
        files: image.files().map(|(name, _, digest)| (name.to_owned(), digest)).collect(),
        inputs,
        sbom,
    })
}

fn read_json(image: &Image, name: &str) -> anyhow::Result<serde_json::Value> {
    serde_json::from_slice(&image.read(name, MAX_BYTES as u64)?)
        .with_context(|| image.folder().join(name).display().to_string())
}

fn report(
    values: &ReferenceValues,
    signer: &PublicKey,
    verb: &str,
    output: Output,
) -> anyhow::Result<()> {
    let ReferenceValues { name, version, image_id, digests, .. } = values;
    let signer = signer.id();
    output.report(
        &json!({ "verified": true, "name": name, "version": version, "image_id": image_id, "signer": signer, "digests": digests }),
        format!("Image {image_id} {verb} {name} version {version}, by key {signer}."),
    )
}
