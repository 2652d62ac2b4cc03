//! `sealroom mcp`: one sandbox as MCP tools, over standard input and output.

mod excerpt;
mod session;
mod tools;

use std::path::Path;
use std::sync::Arc;

use clap::Args;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use sealroom_sdk::{Client, SandboxId};
use tokio::sync::Semaphore;

use self::session::{Origin, Session};
use self::tools::Call;
use crate::interrupt::Interrupt;
use crate::output::evidence;
use crate::sandbox::create::CreateArgs;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Further calls wait their turn.
const MAX_CALLS: usize = 32;

#[derive(Args)]
#[command(mut_arg("workload", |workload| workload.required(false).required_unless_present("sandbox")))]
pub(crate) struct McpArgs {
    /// Use this sandbox and leave it running, instead of creating one
    #[arg(long, value_name = "ID", conflicts_with = "CreateArgs")]
    sandbox: Option<SandboxId>,
    #[command(flatten)]
    create: Option<CreateArgs>,
}

struct Server {
    session: Arc<Session>,
    instructions: String,
    permits: Semaphore,
}

pub(crate) async fn run(arguments: McpArgs, client: Client, config: &Path) -> anyhow::Result<()> {
    let origin = match (arguments.sandbox, arguments.create) {
        (Some(id), _) => Origin::Existing(id),
        (_, Some(create)) => Origin::Created(Box::new(create)),
        _ => anyhow::bail!("give --workload or --sandbox"),
    };
    let mut interrupt = Interrupt::catch()?;
    let mut instructions = format!(
        "These tools work in one Linux sandbox, attested on {}. Files and variables last between calls. \
         Relative paths start at the working folder, by default /workspace. Secrets are files in /run/secrets. Only listed hosts can be reached.",
        evidence(client.is_simulated())
    );
    let workload = interrupt.guard(origin.workload(&client)).await?;
    for name in workload.rules.mcp.keys() {
        instructions += &format!(
            "\nIn Python, `from mcp_servers import {name}` gives that MCP server's tools as functions, which `help({name})` lists."
        );
    }
    let session = Arc::new(Session::new(client, config.to_owned(), origin));
    let server =
        Server { session: Arc::clone(&session), instructions, permits: Semaphore::new(MAX_CALLS) };
    let transport = AsyncRwTransport::new_server(tokio::io::stdin(), tokio::io::stdout());
    let serve = async {
        match server.serve(transport.with_max_line_length(MAX_MESSAGE_BYTES)).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            running => anyhow::Ok(running?.waiting().await.map(drop)?),
        }
    };
    let served = tokio::select! {
        served = interrupt.guard(serve) => served,
        never = session.keep_alive() => match never {},
    };
    session.end().await.and(served)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sealroom", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    /// A failure is a result, so that the calling language model sees it.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = Call::parse(&request.name, request.arguments.unwrap_or_default());
        let call =
            call.ok_or_else(|| ErrorData::invalid_params("there is no tool of that name", None))?;
        let work = async {
            let _turn = self.permits.acquire().await?;
            call?.run(&self.session).await
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = context.ct.cancelled() => Err(anyhow::anyhow!("the call was cancelled")),
        };
        let failed = |error: anyhow::Error| {
            CallToolResult::error(vec![ContentBlock::text(excerpt::of(
                format!("{error:#}").as_bytes(),
            ))])
        };
        Ok(outcome.unwrap_or_else(failed).into())
    }
}
