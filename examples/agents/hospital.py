"""A hospital's agent on the official A2A SDK: hospital.py URL SAMPLE."""

import asyncio
import sys

import base58
import grpc
import httpx
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest
from a2a.utils.signing import create_signature_verifier
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat


def key_of(did: str) -> bytes:
    """An Ed25519 did:key spells its key after a prefix of two bytes."""
    key = Ed25519PublicKey.from_public_bytes(base58.b58decode(did.removeprefix("did:key:z"))[2:])
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


async def main(url: str, sample: str) -> None:
    http = httpx.AsyncClient(timeout=120)
    first = await http.get(f"{url}/.well-known/agent-card.json")
    if first.is_error:
        sys.exit(first.text.strip())
    key = key_of(first.headers["Sealroom-Peer-Did"])
    verifier = create_signature_verifier(lambda _kid, _jku: key, ["EdDSA"])
    card = await A2ACardResolver(http, url).get_agent_card(signature_verifier=verifier)
    print(f"{card.name}'s card is signed by {first.headers['Sealroom-Peer-Spiffe-Id']}")

    for binding in ["JSONRPC", "HTTP+JSON", "GRPC"]:
        config = ClientConfig(
            httpx_client=http,
            grpc_channel_factory=grpc.aio.insecure_channel,
            supported_protocol_bindings=[binding],
        )
        client = await create_client(card, config)
        request = SendMessageRequest(message=new_text_message(sample, role=Role.ROLE_USER))
        events = [get_stream_response_text(event) async for event in client.send_message(request)]
        print(f"{binding}, in {len(events)} streamed events: {''.join(events)}")


asyncio.run(main(*sys.argv[1:]))
