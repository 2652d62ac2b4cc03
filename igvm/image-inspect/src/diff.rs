//! Why two images have different launch digests.
//!
//! A *variant* is an image's IGVM file for one platform (simulated or SEV-SNP) and one vCPU count. A *pin* is the
//! measured hash of a kernel, an initrd or a root disk.

use std::collections::BTreeMap;

use sealroom_util::Measurement;
use serde::Serialize;

use crate::pins::ROOT_OPTION;
use crate::{FileChange, FilePin, Folder, InspectError, Listing, RootPin, Unlisted, Variant};

/// How two images differ, from their digests down to their files.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Whether both have the same variants, with the same digests.
    pub same: bool,
    /// Each variant of either image.
    pub variants: Vec<Digests>,
    /// Every page that differs in a variant that both have.
    pub pages: Vec<PageChange>,
    /// The changes of the command line, apart from its root hash.
    pub command_line: Vec<CommandLineChange>,
    /// The kernel, if it differs.
    pub kernel: Option<PinChange<FilePin>>,
    /// The initrd, if it differs.
    pub initrd: Option<PinChange<FilePin>>,
    /// The root, if it differs.
    pub root: Option<PinChange<RootPin>>,
}

/// A variant's launch digest in each image that has it.
#[derive(Debug, Serialize)]
pub struct Digests {
    /// See [`Variant::name`].
    pub variant: String,
    /// In the first image.
    pub first: Option<Measurement>,
    /// In the second image.
    pub second: Option<Measurement>,
}

/// A measured page that differs.
#[derive(Debug, Serialize)]
pub struct PageChange {
    /// Its address.
    #[serde(serialize_with = "crate::pages::as_hex")]
    pub address: u64,
    /// What it is for.
    pub role: &'static str,
    /// The variants in which it differs.
    pub variants: Vec<String>,
}

/// Two command lines, without their root hashes.
#[derive(Debug, Serialize)]
pub struct CommandLineChange {
    /// In the first image.
    pub first: String,
    /// In the second image.
    pub second: String,
    /// The variants that have these two.
    pub variants: Vec<String>,
}

/// A part whose measured hash differs.
#[derive(Debug, Serialize)]
pub struct PinChange<Pin> {
    /// In the first image.
    pub first: Pin,
    /// In the second image.
    pub second: Pin,
    /// What differs inside it, if it is a part that holds files.
    #[serde(flatten)]
    pub inside: Option<Files>,
}

/// What differs inside an initrd or a root.
#[derive(Debug, Serialize)]
pub enum Files {
    /// These paths. With none, the same files are stored in another way.
    #[serde(rename = "files")]
    Changed(Vec<FileChange>),
    /// Why the files cannot be listed.
    #[serde(rename = "unlisted")]
    Unknown(String),
}

type Lister = fn(&Folder) -> Result<Result<Listing, Unlisted>, InspectError>;

impl Difference {
    /// Compares two images. A folder whose files are not the measured ones is an error.
    pub fn between(first: &Folder, second: &Folder) -> Result<Self, InspectError> {
        let mut pairs = BTreeMap::<_, [Option<&Variant>; 2]>::new();
        for (side, folder) in [first, second].into_iter().enumerate() {
            folder.check_files()?;
            for variant in folder.variants() {
                let key = (variant.launch().platform(), variant.launch().vcpus(), variant.name());
                pairs.entry(key).or_default()[side] = Some(variant);
            }
        }
        let shared: Vec<_> = pairs.values().filter_map(|[a, b]| a.zip(*b)).collect();
        let variants: Vec<_> = (pairs.into_iter())
            .map(|((.., variant), pair)| {
                let [first, second] = pair.map(|it| it.map(|it| it.launch().measurement()));
                Digests { variant, first, second }
            })
            .collect();
        let a = first.pins();
        let b = second.pins();
        let inside = |list: Lister| move || files(first, second, list).map(Some);
        Ok(Self {
            same: variants.iter().all(|digests| digests.first == digests.second),
            variants,
            pages: pages(&shared),
            command_line: command_lines(&shared),
            kernel: pin_change(a.kernel, b.kernel, || Ok(None))?,
            initrd: pin_change(a.initrd, b.initrd, inside(Folder::initrd_files))?,
            root: pin_change(a.root, b.root, inside(Folder::root_files))?,
        })
    }
}

fn pages(shared: &[(&Variant, &Variant)]) -> Vec<PageChange> {
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for (first, second) in shared {
        for (page, _) in first.pages().zip(second.pages()).filter(|(a, b)| a != b) {
            changes.entry((page.address, page.role)).or_default().push(first.name());
        }
    }
    let changes = changes.into_iter();
    changes.map(|((address, role), variants)| PageChange { address, role, variants }).collect()
}

fn command_lines(shared: &[(&Variant, &Variant)]) -> Vec<CommandLineChange> {
    let without_root = |variant: &Variant| {
        let line = variant.command_line();
        let words = line.split_ascii_whitespace().filter(|word| !word.starts_with(ROOT_OPTION));
        words.collect::<Vec<_>>().join(" ")
    };
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for (first, second) in shared {
        changes.entry((without_root(first), without_root(second))).or_default().push(first.name());
    }
    (changes.into_iter())
        .filter(|((first, second), _)| first != second)
        .map(|((first, second), variants)| CommandLineChange { first, second, variants })
        .collect()
}

fn pin_change<Pin: PartialEq>(
    first: Pin,
    second: Pin,
    inside: impl FnOnce() -> Result<Option<Files>, InspectError>,
) -> Result<Option<PinChange<Pin>>, InspectError> {
    (first != second).then(|| Ok(PinChange { first, second, inside: inside()? })).transpose()
}

fn files(first: &Folder, second: &Folder, list: Lister) -> Result<Files, InspectError> {
    Ok(match (list(first)?, list(second)?) {
        (Ok(first), Ok(second)) => Files::Changed(first.changes_to(&second)),
        (Err(reason), _) => Files::Unknown(format!("in the first image: {reason}")),
        (_, Err(reason)) => Files::Unknown(format!("in the second image: {reason}")),
    })
}
