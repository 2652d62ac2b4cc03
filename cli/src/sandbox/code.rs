//! `sealroom sandbox code`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use sealroom_sdk::{Client, Code, CodeResult, Language, SandboxId};
use serde_json::{Value, json};
use tokio::io::{stderr, stdout};

use super::values::{pair, seconds};
use crate::input;
use crate::output::{self, Output, note};
use crate::sinks::OutputBuffer;

const MAX_CODE_BYTES: usize = 1 << 20;
const TIMED_OUT: u8 = 124;
const IMAGES: [(&str, &str); 3] =
    [("image/png", ".png"), ("image/jpeg", ".jpg"), ("image/svg+xml", ".svg")];

#[derive(Args)]
pub(crate) struct CodeArgs {
    /// The sandbox
    pub(super) id: SandboxId,
    /// The code [default: standard input]
    code: Option<String>,
    /// python, javascript or bash
    #[arg(long, default_value = "python")]
    language: Language,
    /// Set an environment variable for this code
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// Calls with the same name share their variables
    #[arg(long, value_name = "NAME", default_value = "default")]
    context: String,
    /// Start that context afresh
    #[arg(long)]
    reset: bool,
    /// Interrupt the code after this long, and exit 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Save each image in this folder
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
}

pub(super) async fn run(
    arguments: CodeArgs,
    client: &Client,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let CodeArgs { id, code, language, env, context, reset, timeout, images } = arguments;
    let code = code.map_or_else(standard_input, Ok)?;
    let sandbox = super::connect(client, id).await?;
    if reset && sandbox.code_contexts().await?.contains(&context) {
        sandbox.remove_code_context(&context).await?;
    }
    let code = Code::new(code).language(language).context(context);
    let code = env.into_iter().fold(code, |code, (name, value)| code.env(name, value));
    let code = timeout.into_iter().fold(code, Code::timeout);
    let mut stdout_buffer = OutputBuffer::default();
    let mut stderr_buffer = OutputBuffer::default();
    let execution = match output.json {
        true => sandbox.run_code(&code, &mut stdout_buffer, &mut stderr_buffer).await?,
        false => sandbox.run_code(&code, stdout(), stderr()).await?,
    };
    for result in &execution.results {
        let image =
            IMAGES.iter().find_map(|(kind, ending)| Some((result.formats.get(*kind)?, *ending)));
        match (image, &images) {
            (Some((bytes, ending)), Some(folder)) => {
                save(folder, bytes, ending).with_context(|| folder.display().to_string())?
            }
            (Some(_), None) if !output.json => note("An image was shown; --images DIR saves it."),
            _ => {}
        }
        if let (Some(text), false) = (result.formats.get("text/plain"), output.json) {
            output.line(&(), String::from_utf8_lossy(text))?;
        }
    }
    if output.json {
        let report = json!({
            "stdout": stdout_buffer.text(),
            "stderr": stderr_buffer.text(),
            "results": execution.results.iter().map(as_json).collect::<Vec<_>>(),
            "error": execution.error,
            "timed_out": execution.timed_out,
            "context_lost": execution.context_lost,
            "simulated": client.is_simulated(),
        });
        output.report(&report, "")?;
    } else if let Some(error) = &execution.error {
        if execution.context_lost {
            output::error(format!("{}, and its variables are lost", error.value));
        } else {
            note(error.traceback.trim_end());
        }
    }
    Ok(if execution.timed_out { TIMED_OUT } else { execution.error.is_some().into() }.into())
}

fn standard_input() -> anyhow::Result<String> {
    let bytes = input::first_bytes(input::STANDARD_INPUT.as_ref(), MAX_CODE_BYTES + 1)?;
    ensure!(bytes.len() <= MAX_CODE_BYTES, "expected at most {MAX_CODE_BYTES} bytes of code");
    Ok(String::from_utf8(bytes)
        .context("the code is not UTF-8")?
        .trim_start_matches('\u{feff}')
        .to_owned())
}

/// Saves an image under a new name, so that no earlier image is overwritten.
fn save(folder: &Path, bytes: &[u8], ending: &str) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().prefix("image-").suffix(ending).tempfile_in(folder)?;
    file.write_all(bytes)?;
    note(format!("Saved {}.", file.keep()?.1.display()));
    Ok(())
}

/// As in a notebook, JSON stays JSON, and what is not text becomes base64.
fn as_json(result: &CodeResult) -> BTreeMap<&str, Value> {
    let convert = |kind: &str, bytes: &[u8]| {
        let text = || String::from_utf8_lossy(bytes).into();
        if kind.ends_with("json") {
            serde_json::from_slice(bytes).unwrap_or_else(|_| text())
        } else if kind.starts_with("text/") || kind.ends_with("+xml") {
            text()
        } else {
            BASE64_STANDARD.encode(bytes).into()
        }
    };
    result.formats.iter().map(|(kind, bytes)| (kind.as_str(), convert(kind, bytes))).collect()
}
