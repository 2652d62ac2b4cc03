//! Turns finished parts into an image's folder.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sealroom_util::file::{self, FileError};

use crate::image::describe;
use crate::index::{Variant, check_vcpus};
use crate::kernel::Linux;
use crate::pages::{self, Stub};
use crate::{
    FIXED_FILES, INDEX_FILE, INITRD_FILE, INPUTS_FILE, Image, ImageError, Index, KERNEL_FILE,
    Launch, Platform, ROOT_FILE, SBOM_FILE, command_line,
};

/// The most bytes in a kernel or an initrd.
const MAX_PAYLOAD_BYTES: u64 = 256 << 20;

/// What an image is made of.
#[derive(Debug, Clone)]
pub struct Parts {
    /// The boot stub (the image's firmware), as `igvm/stub` builds it.
    pub stub: PathBuf,
    /// An x86-64 bzImage.
    pub kernel: PathBuf,
    /// The initrd.
    pub initrd: PathBuf,
    /// The root disk.
    pub root: PathBuf,
    /// The builder's kernel parameters, such as the root's hash. They follow the fixed ones.
    pub command_line: String,
    /// The vCPU counts that get a variant: an IGVM file for each platform.
    pub vcpus: Vec<u32>,
    /// The list of what the image was built from. It is not measured.
    pub inputs: Vec<u8>,
    /// The bill of materials. It is not measured.
    pub sbom: Vec<u8>,
}

/// Writes an image into the folder `out`. The same parts give the same bytes.
///
/// The index (`image.json`) is written last, so an interrupted run leaves nothing that opens as an image.
pub fn assemble(parts: &Parts, out: &Path) -> Result<Image, ImageError> {
    check_vcpus(&parts.vcpus)?;
    let mut counts = parts.vcpus.clone();
    counts.sort_unstable();
    counts.dedup();
    let stub = file::read(&parts.stub, MAX_PAYLOAD_BYTES)?;
    let stub = Stub::new(&stub)?;
    let kernel = file::read(&parts.kernel, MAX_PAYLOAD_BYTES)?;
    let initrd = file::read(&parts.initrd, MAX_PAYLOAD_BYTES)?;
    let linux = Linux::new(&kernel, &initrd)?;
    let root = File::open(&parts.root).map_err(|error| FileError::new(&parts.root, error))?;

    let mut variants = Vec::new();
    let mut igvm_files = Vec::new();
    for platform in Platform::ALL {
        let command_line = command_line::compose(platform, &parts.command_line)?;
        for &vcpus in &counts {
            let name = platform.igvm_file(vcpus);
            let refused = |cause| ImageError::Igvm { path: out.join(&name), cause };
            let ram = pages::fill(&stub, &linux, &command_line, platform, vcpus);
            let launch = Launch::new(&ram, stub.reset_page, vcpus).map_err(refused)?;
            let bytes = launch.to_igvm().map_err(refused)?;
            igvm_files.push((name, bytes));
            variants.push(Variant { platform, vcpus, measurement: launch.measurement() });
        }
    }

    fs::create_dir_all(out).map_err(|error| FileError::new(out, error))?;
    remove(&out.join(INDEX_FILE))?;
    write(out, KERNEL_FILE, kernel.as_slice())?;
    write(out, INITRD_FILE, initrd.as_slice())?;
    write(out, ROOT_FILE, root)?;
    write(out, INPUTS_FILE, parts.inputs.as_slice())?;
    write(out, SBOM_FILE, parts.sbom.as_slice())?;
    let mut names = FIXED_FILES.to_vec();
    for (name, bytes) in &igvm_files {
        write(out, name, bytes.as_slice())?;
        names.push(name);
    }
    let files = names.into_iter().map(|name| describe(out, name));
    let index = Index::encode(files.collect::<Result<_, _>>()?, variants)?;
    write(out, INDEX_FILE, index.as_slice())?;
    Image::open(out)
}

/// Makes a new file rather than truncate the old one, which may be the very part being read.
fn write(folder: &Path, name: &str, mut content: impl io::Read) -> Result<(), FileError> {
    let path = folder.join(name);
    remove(&path)?;
    File::create_new(&path)
        .and_then(|mut file| io::copy(&mut content, &mut file))
        .map(drop)
        .map_err(|error| FileError::new(&path, error))
}

fn remove(path: &Path) -> Result<(), FileError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(FileError::new(path, error)),
        _ => Ok(()),
    }
}
