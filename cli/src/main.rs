//! The `sealroom` command.
#![forbid(unsafe_code)]

mod image;
mod verify;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "sealroom")]
struct Cli {
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Build and measure images
    #[command(subcommand)]
    Image(image::ImageCommand),
    /// Judge an SEV-SNP attestation report
    Verify(verify::VerifyArgs),
}

fn main() -> anyhow::Result<ExitCode> {
    let cli = Cli::parse();
    match cli.command {
        Command::Image(command) => image::run(command, cli.json).map(|()| ExitCode::SUCCESS),
        Command::Verify(args) => verify::run(args, cli.json).or_else(|error| {
            eprintln!("error: {error:#}");
            Ok(ExitCode::from(2))
        }),
    }
}
