//! What a build tells its user.

use std::fmt;
use std::path::Path;

use sealroom_util::Printable;

/// A slow step is starting. A build that finds everything in the cache reports nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Another build is making something that this one needs.
    Waiting,
    /// Choosing package versions from Debian's lists.
    Resolving,
    /// Fetching one package.
    Downloading {
        /// The package's name.
        package: &'a str,
        /// Its size.
        bytes: u64,
    },
    /// Taking the kernel and its modules from their package.
    UnpackingKernel,
    /// Compiling Sealroom's own kernel.
    CompilingKernel,
    /// Unpacking the root's packages.
    Unpacking {
        /// How many there are.
        packages: usize,
    },
    /// Asking a registry for the digest of this image.
    PinningImage(&'a str),
    /// Fetching this image from its registry.
    Pulling(&'a str),
    /// This program builds a Dockerfile.
    BuildingDockerfile(&'a str),
    /// A line of that program's output.
    BuilderSaid(&'a str),
    /// Unpacking a container image.
    UnpackingLayers {
        /// How many layers it has.
        layers: usize,
    },
    /// Making Python's bytecode.
    CompilingPython,
    /// Choosing wheels for the Python requirements.
    ResolvingPython,
    /// Fetching the wheel of this name.
    DownloadingWheel(&'a str),
    /// Unpacking wheels.
    InstallingWheels {
        /// How many there are.
        wheels: usize,
    },
    /// The lock file was written.
    Locked(&'a Path),
    /// The lock file could not be written, and the build goes on with the pins that it would hold.
    LockNotSaved(&'a str),
    /// This pinned package has vanished, so all are pinned again.
    Repinning(&'a str),
    /// Making the root disk.
    WritingRoot,
    /// Measuring an image that stays in the cache.
    Assembling,
}

impl fmt::Display for Progress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting => write!(f, "Waiting for another build"),
            Self::Resolving => write!(f, "Reading Debian's package lists"),
            Self::Downloading { package, bytes } => {
                write!(f, "Downloading {package} ({} KiB)", bytes.div_ceil(1024))
            }
            Self::UnpackingKernel => write!(f, "Unpacking the kernel"),
            Self::CompilingKernel => write!(f, "Compiling the kernel, which takes some minutes"),
            Self::Unpacking { packages } => write!(f, "Unpacking {packages} packages"),
            Self::PinningImage(image) => write!(f, "Looking up {image}"),
            Self::Pulling(image) => write!(f, "Pulling {image}"),
            Self::BuildingDockerfile(builder) => {
                write!(
                    f,
                    "Building the Dockerfile with {builder}. The host can read all that it copies in"
                )
            }
            Self::BuilderSaid(line) => write!(f, "  {}", Printable(line)),
            Self::Assembling => write!(f, "Measuring the image"),
            Self::UnpackingLayers { layers } => write!(f, "Unpacking {layers} layers"),
            Self::CompilingPython => write!(f, "Compiling Python's library"),
            Self::ResolvingPython => write!(f, "Choosing Python's wheels"),
            Self::DownloadingWheel(file) => write!(f, "Downloading {file}"),
            Self::InstallingWheels { wheels } => write!(f, "Installing {wheels} wheels"),
            Self::Locked(path) => write!(f, "Wrote {}", path.display()),
            Self::LockNotSaved(cause) => write!(f, "warning: the pins are not saved: {cause}"),
            Self::Repinning(package) => write!(
                f,
                "warning: Debian no longer has {package}. Pinning anew, which changes the launch digests"
            ),
            Self::WritingRoot => write!(f, "Writing the root and its hash tree"),
        }
    }
}
