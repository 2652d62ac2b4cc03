//! `sealroom image inspect`.
//!
//! A variant is the image as built for one platform and vCPU count. Each has its own launch digest.
//! A measured page "pins" the kernel, initrd or root file system by holding its hash.

use std::fmt::Write;

use anyhow::Context;
use sealroom_image_inspect::{Folder, MeasuredPage};
use sealroom_util::Printable;
use serde_json::json;

use super::measure::{self, Variant};
use crate::output::{Output, warn};

#[derive(Debug, clap::Args)]
#[group(id = "inspect")]
pub(crate) struct Arguments {
    #[command(flatten)]
    variant: measure::Arguments,
    /// Also list every file of the initrd and the root
    #[arg(long)]
    files: bool,
}

pub(super) fn run(arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let folder = Folder::open(&arguments.variant.image)?;
    let variant = folder.variant(arguments.variant.platform()?, arguments.variant.vcpus)?;
    let summary = Variant::of_launch(variant.launch());
    let pins = folder.pins();
    let command_line = variant.command_line();
    let pages: Vec<_> = variant.pages().collect();
    // The pages are worth showing even if the files do not match them.
    let mismatch = folder.check_files().err().map(|error| error.to_string());
    mismatch.iter().for_each(warn);
    if let Ok(image) = sealroom_image::Image::open(&arguments.variant.image) {
        image.require_current().err().iter().for_each(warn);
    }

    let mut text = format!("Variant {}, launch digest {}\n\n", variant.name(), summary.measurement);
    writeln!(text, "{} pages ({} bytes) are measured:", pages.len(), summary.measured_bytes)?;
    writeln!(text, "{:<16}{:<9}{:<34}SHA-384 (--json has all of it)", "ADDRESS", "TYPE", "ROLE")?;
    for MeasuredPage { address, kind, role, sha384, pins, .. } in &pages {
        let role = match pins {
            [] => (*role).to_owned(),
            pins => format!("{role}: pins {}", pins.join(", ")),
        };
        let hash = sha384
            .map_or("only the address".to_owned(), |hash| format!("{:.32}", hash.to_string()));
        writeln!(text, "{address:<#16x}{kind:<9}{role:<34}{hash}")?;
    }
    writeln!(
        text,
        "\nThey pin:\n  kernel        {}\n  initrd        {}",
        pins.kernel, pins.initrd
    )?;
    writeln!(text, "  root          {}\n  command line  {}", pins.root, Printable(&command_line))?;
    let verdict = if mismatch.is_none() { "match" } else { "DO NOT ALL MATCH" };
    writeln!(text, "\nThe folder's kernel, initrd and root {verdict} these hashes.")?;

    let mut report = json!(summary);
    report["pages"] = json!(pages);
    report["pins"] = json!(pins);
    report["command_line"] = json!(command_line);
    report["files_match"] = json!(mismatch.is_none());
    if arguments.files {
        for (part, listing) in [("initrd", folder.initrd_files()?), ("root", folder.root_files()?)]
        {
            let listing = listing.with_context(|| format!("cannot list the {part}"))?;
            if output.json {
                report["files"][part] = json!(listing.entries());
                continue;
            }
            writeln!(text, "\nIn the {part}:")?;
            for (path, entry) in listing.entries() {
                writeln!(text, "  {}  {entry}", Printable(path))?;
            }
        }
    }
    output.report(&report, text)
}
