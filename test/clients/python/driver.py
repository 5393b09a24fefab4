"""Serves a driver over HTTP, in the form that remote.go describes."""

import json
import sys
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MAX_BYTES = 16 << 20
POLL_SECONDS = 0.1
TIMEOUT_SECONDS = 120

Args = dict[str, Any]


def record(partition: int, offset: int, value: bytes) -> Args:
    return {"partition": partition, "offset": offset, "value": value.decode()}


def serve(client_class: type, consumer_class: type) -> None:
    """Calls that name a consumer go to it, and the others to the client."""
    port, bootstrap = int(sys.argv[1]), sys.argv[2]
    client = client_class(bootstrap)
    consumers: dict[int, Any] = {}

    def call(method: str, args: Args) -> Any:
        if method == "consume":
            consumers[args["consumer"]] = consumer_class(bootstrap, args)
            return None
        target = consumers[args["consumer"]] if "consumer" in args else client
        return getattr(target, method)(args)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                status, body = 200, json.dumps(call(self.path[1:], args))
            except Exception:  # noqa: BLE001 - the test is told of any failure.
                status, body = 500, traceback.format_exc()
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body.encode())

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
