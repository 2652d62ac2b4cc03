"""Answers with what it was sent, and notes each connection in /tmp/connections."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

released = threading.Event()


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        with open("/tmp/connections", "a") as log:
            log.write("x")
        super().setup()

    def reply(self, status, document):
        body = json.dumps(document).encode() + b"\n"
        self.send_response(status)
        self.send_header("Sealroom-Peer-Did", "forged by the callee")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path == "/.well-known/agent-card.json":
            interface = {"url": "http://localhost:8000/a2a", "protocolBinding": "HTTP+JSON"}
            self.reply(200, {"name": "Echo", "supportedInterfaces": [interface]})
        elif self.path == "/events":
            self.send_response(200)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(b"first\n")
            released.wait()
            released.clear()
            self.wfile.write(b"second\n")
        elif self.path == "/smuggled":
            open("/tmp/smuggled", "w").close()
        elif self.path == "/release":
            released.set()
            self.reply(200, {})
        elif self.path == "/headers":
            self.reply(200, [[name.lower(), value] for name, value in self.headers.items()])
        else:
            self.reply(404, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/a2a/message:send":
            self.reply(200, json.loads(body))
        else:
            self.reply(200, hashlib.sha256(body).hexdigest())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("0.0.0.0", 8000), Echo)
print("ready", flush=True)
server.serve_forever()
