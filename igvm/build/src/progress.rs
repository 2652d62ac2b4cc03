//! What a build tells its user.

use std::fmt;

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
    /// Unpacking the root's packages.
    Unpacking {
        /// How many there are.
        packages: usize,
    },
    /// Making Python's bytecode.
    CompilingPython,
    /// Making the root disk.
    WritingRoot,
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
            Self::Unpacking { packages } => write!(f, "Unpacking {packages} packages"),
            Self::CompilingPython => write!(f, "Compiling Python's library"),
            Self::WritingRoot => write!(f, "Writing the root and its hash tree"),
        }
    }
}
