"""A laboratory's agent on the official A2A SDK. It knows nothing of Sealroom."""

import asyncio

import grpc
import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, a2a_pb2_grpc
from starlette.applications import Starlette

MADE_UP_RESULTS = {"sample-17": "negative"}

CARD = AgentCard(
    name="Laboratory",
    description="Reports the results of samples.",
    version="1",
    supported_interfaces=[
        AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
        for binding, url in [
            ("JSONRPC", "http://127.0.0.1:8000/rpc"),
            ("HTTP+JSON", "http://127.0.0.1:8000/rest"),
            ("GRPC", "127.0.0.1:8001"),
        ]
    ],
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[AgentSkill(id="result", name="Result", description="Looks one up.", tags=["lab"])],
)


class Laboratory(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message is not None
        task, sample = new_task_from_user_message(context.message), context.get_user_input()
        await event_queue.enqueue_event(task)
        updates = TaskUpdater(event_queue, task.id, task.context_id)
        await updates.start_work()
        result = MADE_UP_RESULTS.get(sample, "unknown")
        await updates.add_artifact([new_text_part(f"{sample} is {result}")])
        await updates.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """A lookup ends before it can be cancelled."""


async def main() -> None:
    handler = DefaultRequestHandler(Laboratory(), InMemoryTaskStore(), CARD)
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)  # type: ignore[no-untyped-call]
    server.add_insecure_port("127.0.0.1:8001")
    await server.start()
    routes = [
        *create_agent_card_routes(CARD),
        *create_jsonrpc_routes(handler, "/rpc"),
        *create_rest_routes(handler, path_prefix="/rest"),
    ]
    await uvicorn.Server(uvicorn.Config(Starlette(routes=routes), port=8000)).serve()


asyncio.run(main())
