//! The `sealroom` command.
#![forbid(unsafe_code)]

mod image;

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
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    match cli.command {
        Command::Image(command) => image::run(command, cli.json),
    }
}
