"""An agent on the anp package: `serve`, or `ask URL`. It knows nothing of Sealroom."""

import asyncio
import json
import sys
from pathlib import Path

from anp.authentication import DIDWbaAuthHeader, create_did_wba_document
from anp.openanp import AgentConfig, Context, RemoteAgent, anp_agent, interface


@anp_agent(AgentConfig(name="Laboratory", did="did:wba:made.up"))
class Laboratory:
    @interface
    async def result(self, sample: str, ctx: Context) -> dict:
        """Tells what arrived."""
        request = ctx.request
        body = (await request.body()).decode()
        return {
            "sample": sample,
            "url": str(request.url),
            "headers": dict(request.headers),
            "body": body,
        }


async def ask(url):
    document, keys = create_did_wba_document("made.up")
    Path("did.json").write_text(json.dumps(document))
    Path("key.pem").write_bytes(keys["key-1"][0])
    agent = await RemoteAgent.discover(url, DIDWbaAuthHeader("did.json", "key.pem"))
    print(json.dumps(await agent.result(sample="sample-17")))


if sys.argv[1] == "ask":
    asyncio.run(ask(sys.argv[2]))
else:
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()
    app.include_router(Laboratory.router())
    uvicorn.run(app, port=8000, log_level="error")
