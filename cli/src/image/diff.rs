//! `sealroom image diff`.
//!
//! A variant is the image as built for one platform and vCPU count. Each has its own launch digest.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::process::ExitCode;

use sealroom_image_inspect::{
    CommandLineChange, Difference, Digests, FileChange, Files, Folder, PageChange, PinChange,
};
use sealroom_util::Printable;

use crate::output::Output;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 the same, 1 different, 2 bad usage or a damaged image.")]
pub(crate) struct Arguments {
    /// An image's folder, shown with -
    #[arg(value_name = "DIR")]
    first: PathBuf,
    /// The other image's folder, shown with +
    #[arg(value_name = "DIR")]
    second: PathBuf,
}

pub(super) fn run(arguments: &Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let first = Folder::open(&arguments.first)?;
    let second = Folder::open(&arguments.second)?;
    let difference = Difference::between(&first, &second)?;
    output.report(&difference, fmt::from_fn(|f| write(f, &difference)))?;
    Ok(if difference.same { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn write(f: &mut Formatter<'_>, difference: &Difference) -> fmt::Result {
    let Difference { same, variants, pages, command_line, kernel, initrd, root, .. } = difference;
    if *same {
        return writeln!(f, "The images have the same launch digests, and so the same content.");
    }
    writeln!(f, "The launch digests differ.")?;
    for Digests { variant, first, second } in variants {
        match (first, second) {
            _ if first == second => writeln!(f, "  {variant} is the same")?,
            (None, _) => writeln!(f, "  {variant} is only in the second image")?,
            (_, None) => writeln!(f, "  {variant} is only in the first image")?,
            (Some(first), Some(second)) => {
                writeln!(f, "  {variant}\n    - {first}\n    + {second}")?
            }
        }
    }
    if !pages.is_empty() {
        writeln!(f, "\nThese measured pages differ:")?;
    }
    for PageChange { address, role, variants } in pages {
        writeln!(f, "  {address:<#12x}{role:<17}in {}", variants.join(", "))?;
    }
    for CommandLineChange { first, second, variants } in command_line {
        writeln!(f, "\nThe command line differs in {}:", variants.join(", "))?;
        writeln!(f, "  - {}\n  + {}", Printable(first), Printable(second))?;
    }
    kernel.iter().try_for_each(|change| part(f, "kernel", change))?;
    initrd.iter().try_for_each(|change| part(f, "initrd", change))?;
    root.iter().try_for_each(|change| part(f, "root", change))
}

fn part(f: &mut Formatter<'_>, name: &str, change: &PinChange<impl Display>) -> fmt::Result {
    writeln!(f, "\nThe {name} differs:\n  - {}\n  + {}", change.first, change.second)?;
    match &change.inside {
        None => Ok(()),
        Some(Files::Unknown(reason)) => writeln!(f, "  Its files cannot be listed {reason}"),
        Some(Files::Changed(files)) if files.is_empty() => {
            writeln!(f, "  No file differs, but they are stored in another way.")
        }
        Some(Files::Changed(files)) => {
            files.iter().try_for_each(|FileChange { path, change, first, second }| {
                writeln!(f, "  {change} {}", Printable(path))?;
                first.iter().try_for_each(|entry| writeln!(f, "    - {entry}"))?;
                second.iter().try_for_each(|entry| writeln!(f, "    + {entry}"))
            })
        }
    }
}
