//! The simulated security processor. It signs real-format reports under a root of its own, and
//! gives no confidentiality: the host can read the guest, and holds this signing key.
#![forbid(unsafe_code)]

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use rustix::thread::{self, Gid, Uid};
use sealroom_channel::simulator::{self, Answer};
use sealroom_fake_amd::{FakeAmd, Guest};
use sealroom_image::{Image, Platform};
use sealroom_util::{Measurement, Sha256Digest, file};

const MAX_KEY_FILE_BYTES: u64 = 64 << 10;

/// Signs simulated SEV-SNP reports for one VM.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The simulated chip's key and certificates
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make the key file if there is none, and write its root certificate in DER
    Init {
        /// The root certificate to write
        #[arg(long, value_name = "FILE")]
        root_out: PathBuf,
    },
    /// Answer one guest on standard input and output
    Serve {
        /// The folder of pages that the VM was started from
        #[arg(long, value_name = "DIR")]
        loaded: PathBuf,
        /// The folder is an image, whose variant with this many vCPUs the VMM has loaded
        #[arg(long, value_name = "N")]
        image_vcpus: Option<u32>,
        /// Before reading from the guest, drop root and run as user N plus the process ID
        #[arg(long, value_name = "N")]
        first_uid: Option<u32>,
        /// HOST_DATA, in hex
        #[arg(long, value_name = "HEX")]
        host_data: Sha256Digest,
        /// The guest policy that the VM was launched under
        #[arg(long, value_name = "NUMBER")]
        guest_policy: u64,
    },
}

fn main() -> ExitCode {
    let Arguments { key, command } = Arguments::parse();
    let outcome = match command {
        Command::Init { root_out } => init(&key, &root_out),
        Command::Serve { loaded, image_vcpus, first_uid, host_data, guest_policy } => {
            digest(&loaded, image_vcpus)
                .and_then(|it| serve(&key, first_uid, it, host_data, guest_policy))
        }
    };
    outcome
        .inspect_err(|error| eprintln!("sealroom-simulator: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn init(key: &Path, root_out: &Path) -> anyhow::Result<()> {
    if !key.try_exists()? {
        file::write_private(key, &FakeAmd::generate()?.to_bytes())?;
    }
    Ok(file::write_private(root_out, load(key)?.root_der())?)
}

fn digest(loaded: &Path, image_vcpus: Option<u32>) -> anyhow::Result<Measurement> {
    Ok(match image_vcpus {
        Some(vcpus) => Image::open(loaded)?.launch(Platform::Simulated, vcpus)?.measurement(),
        None => sealroom_qemu::loaded_digest(loaded)?,
    })
}

fn serve(
    key: &Path,
    first_uid: Option<u32>,
    digest: Measurement,
    host_data: Sha256Digest,
    policy: u64,
) -> anyhow::Result<()> {
    let chip = load(key)?;
    first_uid.map(give_up_root).transpose().context("cannot give up root")?;
    let mut report_id = [0; 32];
    aws_lc_rs::rand::fill(&mut report_id).ok().context("no random bytes")?;
    let launched = Guest {
        measurement: *digest.as_bytes(),
        host_data: *host_data.as_bytes(),
        report_id,
        policy,
        ..Guest::default()
    };
    Ok(simulator::serve(io::stdin().lock(), io::stdout().lock(), |report_data| Answer {
        report: chip.sign(&Guest { report_data: *report_data, ..launched.clone() }).to_vec(),
        certificate_table: chip.certificate_table(),
    })?)
}

/// Changing user clears the parent-death signal. The VM still dies with its supervisor (the parent
/// of both processes), which closes this process's input and so ends it.
fn give_up_root(first_uid: u32) -> anyhow::Result<()> {
    let id = first_uid.checked_add(std::process::id()).filter(|id| *id < u32::MAX);
    let id = id.context("the first user ID is too large")?;
    let user = Uid::from_raw(id);
    let group = Gid::from_raw(id);
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(group, group, group)?;
    thread::set_thread_res_uid(user, user, user)?;
    Ok(thread::set_no_new_privs(true)?)
}

fn load(key: &Path) -> anyhow::Result<FakeAmd> {
    FakeAmd::from_bytes(&file::read(key, MAX_KEY_FILE_BYTES)?)
        .with_context(|| key.display().to_string())
}
