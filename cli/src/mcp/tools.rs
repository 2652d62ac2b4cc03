//! The MCP tools: what each takes, and does.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use rmcp::schemars::{self, JsonSchema};
use sealroom_sdk::{Code, CodeResult, Command, FileInfo, Sandbox};
use serde::Deserialize;
use serde_json::{Value, json};

use super::excerpt::{self, Excerpt};
use super::session::Session;

const MAX_TIMEOUT_SECONDS: u64 = 3600;
const MAX_READ_BYTES: u64 = 48 << 10;
const MAX_ENTRIES: usize = 200;
const MAX_TABLES: usize = 4;
const MAX_TABLE_BYTES: usize = 8 << 10;
const MAX_IMAGES: usize = 4;
const MAX_IMAGE_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
pub(super) enum Call {
    RunCommand(RunCommand),
    RunCode(RunCode),
    ReadFile(ReadFile),
    WriteFile(WriteFile),
    ListFiles(ListFiles),
    ShowAttestation(Nothing),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RunCommand {
    /// A script for bash, or for /bin/sh if the sandbox has no bash.
    command: String,
    /// Who runs it, such as root. The default is the sandbox's own user.
    #[serde(default)]
    user: String,
    /// Kill it after this long, at most 3600.
    #[serde(default = "a_minute")]
    timeout_seconds: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RunCode {
    /// A notebook's cell. The value of its last expression is returned.
    code: String,
    /// python, javascript or bash.
    #[serde(default = "python")]
    language: String,
    /// Interrupt it after this long, at most 3600.
    #[serde(default = "a_minute")]
    timeout_seconds: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadFile {
    /// A relative path starts at the working folder, and ~ is the home folder.
    path: String,
    /// The byte to start at: the `next_offset` of the call before.
    #[serde(default)]
    offset: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteFile {
    /// A relative path starts at the working folder, and ~ is the home folder. Missing folders are made.
    path: String,
    /// The whole file.
    content: String,
    /// Whether `content` is base64.
    #[serde(default)]
    base64: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListFiles {
    /// A folder. The default is the working folder.
    #[serde(default)]
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

fn python() -> String {
    "python".to_owned()
}

fn a_minute() -> u64 {
    60
}

pub(super) fn list() -> Vec<Tool> {
    fn tool<T: JsonSchema + 'static>(
        name: &'static str,
        only_reads: bool,
        description: &'static str,
    ) -> Tool {
        Tool::new(name, description, JsonObject::new())
            .with_input_schema::<T>()
            .annotate(ToolAnnotations::new().read_only(only_reads))
    }
    vec![
        tool::<RunCommand>(
            "run_command",
            false,
            "Run a shell command in the sandbox. Long output loses its middle.",
        ),
        tool::<RunCode>(
            "run_code",
            false,
            "Run Python, JavaScript or bash in the sandbox. Variables last between calls. Figures come back as images, and small DataFrames as tables.",
        ),
        tool::<ReadFile>(
            "read_file",
            true,
            "Read up to 48 KiB of a file: as text, or else as base64.",
        ),
        tool::<WriteFile>("write_file", false, "Write a file, whole or not at all."),
        tool::<ListFiles>("list_files", true, "List the first 200 entries of a folder."),
        tool::<Nothing>(
            "show_attestation",
            true,
            "Show what the sandbox was proved to run, each check, and whether the evidence is simulated.",
        ),
    ]
}

impl Call {
    /// `None` if there is no such tool.
    pub(super) fn parse(name: &str, arguments: JsonObject) -> Option<anyhow::Result<Self>> {
        let call = json!({ "name": name, "arguments": arguments });
        list()
            .iter()
            .any(|tool| tool.name == name)
            .then(|| serde_json::from_value(call).context("the arguments do not fit"))
    }

    pub(super) async fn run(self, session: &Arc<Session>) -> anyhow::Result<CallToolResult> {
        let sandbox = session.sandbox().await?;
        let mut images = Vec::new();
        let (mut report, has_failed) = match self {
            Self::RunCommand(call) => call.run(&sandbox).await?,
            Self::RunCode(call) => call.run(&sandbox, &mut images).await?,
            Self::ReadFile(call) => (call.run(&sandbox).await?, false),
            Self::WriteFile(WriteFile { path, content, base64 }) => {
                let bytes = if base64 {
                    BASE64_STANDARD.decode(content).context("the content is not base64")?
                } else {
                    content.into_bytes()
                };
                sandbox.write_file(&path, FileInfo::default(), &bytes[..]).await?;
                (json!({ "written_bytes": bytes.len() }), false)
            }
            Self::ListFiles(ListFiles { path }) => {
                let entries = sandbox.list_folder(&path).await?;
                let shown = entries
                    .iter()
                    .take(MAX_ENTRIES)
                    .map(|it| json!({ "name": it.name, "kind": it.kind, "size": it.size }));
                (
                    json!({ "entries": shown.collect::<Value>(), "left_out": entries.len().saturating_sub(MAX_ENTRIES) }),
                    false,
                )
            }
            Self::ShowAttestation(Nothing {}) => {
                (json!(session.client.sandbox(sandbox.id()).await?), false)
            }
        };
        report["simulated"] = session.client.is_simulated().into();
        let mut result = if has_failed {
            CallToolResult::structured_error(report)
        } else {
            CallToolResult::structured(report)
        };
        result.content.extend(images);
        Ok(result)
    }
}

fn timeout(seconds: u64) -> anyhow::Result<Duration> {
    ensure!(
        (1..=MAX_TIMEOUT_SECONDS).contains(&seconds),
        "expected a timeout of 1 to {MAX_TIMEOUT_SECONDS} seconds, found {seconds}"
    );
    Ok(Duration::from_secs(seconds))
}

impl RunCommand {
    async fn run(self, sandbox: &Sandbox) -> anyhow::Result<(Value, bool)> {
        let command =
            Command::shell(self.command).user(self.user).timeout(timeout(self.timeout_seconds)?);
        let mut stdout = Excerpt::default();
        let mut stderr = Excerpt::default();
        let exit = sandbox.exec(&command, tokio::io::empty(), &mut stdout, &mut stderr).await?;
        let report = json!({
            "exit_code": exit.code, "stdout": stdout.into_text(), "stderr": stderr.into_text(),
            "timed_out": exit.timed_out, "out_of_memory": exit.out_of_memory,
        });
        Ok((report, exit.code != 0))
    }
}

impl RunCode {
    async fn run(
        self,
        sandbox: &Sandbox,
        images: &mut Vec<ContentBlock>,
    ) -> anyhow::Result<(Value, bool)> {
        let code = Code::new(self.code)
            .language(self.language.parse()?)
            .timeout(timeout(self.timeout_seconds)?);
        let [mut stdout, mut stderr, mut results] = [(); 3].map(|()| Excerpt::default());
        let execution = sandbox.run_code(&code, &mut stdout, &mut stderr).await?;
        for (index, result) in execution.results.iter().enumerate() {
            results.push(if index > 0 { b"\n" } else { b"" });
            results.push(result.formats.get("text/plain").map_or(&[], Vec::as_slice));
            match ["image/png", "image/jpeg"]
                .into_iter()
                .find_map(|kind| Some((kind, result.formats.get(kind)?)))
            {
                Some((kind, bytes))
                    if images.len() < MAX_IMAGES && bytes.len() <= MAX_IMAGE_BYTES =>
                {
                    images.push(ContentBlock::image(BASE64_STANDARD.encode(bytes), kind))
                }
                Some(_) => results.push(b" [image left out]"),
                None => {}
            }
        }
        let error = execution.error.as_ref().map(|it| {
            excerpt::of(if it.traceback.is_empty() { &it.value } else { &it.traceback }.as_bytes())
        });
        let tables = execution.results.iter().filter_map(CodeResult::table).map(Value::Object);
        let tables = tables.filter(|table| table.to_string().len() <= MAX_TABLE_BYTES);
        let report = json!({
            "result": results.into_text(), "tables": tables.take(MAX_TABLES).collect::<Value>(),
            "stdout": stdout.into_text(), "stderr": stderr.into_text(), "error": error,
            "timed_out": execution.timed_out, "variables_lost": execution.context_lost,
        });
        Ok((report, error.is_some() || execution.timed_out))
    }
}

impl ReadFile {
    async fn run(self, sandbox: &Sandbox) -> anyhow::Result<Value> {
        let mut bytes = Vec::new();
        // One byte more tells whether the file goes on.
        sandbox.read_range(&self.path, self.offset, Some(MAX_READ_BYTES + 1), &mut bytes).await?;
        let has_more = bytes.len() as u64 > MAX_READ_BYTES;
        if has_more {
            bytes.pop();
        }
        let (content, length, base64) = match str::from_utf8(&bytes) {
            Ok(text) => (text.to_owned(), text.len(), false),
            Err(cut) if has_more && cut.error_len().is_none() => (
                String::from_utf8_lossy(&bytes[..cut.valid_up_to()]).into_owned(),
                cut.valid_up_to(),
                false,
            ),
            Err(_) => (BASE64_STANDARD.encode(&bytes), bytes.len(), true),
        };
        Ok(
            json!({ "content": content, "base64": base64, "next_offset": has_more.then(|| self.offset + length as u64) }),
        )
    }
}
