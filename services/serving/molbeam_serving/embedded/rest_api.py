"""TF Serving's REST API."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow_serving.apis import model_pb2

from molbeam import limits
from molbeam_serving.embedded import json_tensors
from molbeam_serving.embedded.models import Code, Models, ServingError

_ROUTE = re.compile(
    r"/v1/models/([^/:]+)(?:/versions/([0-9]{1,18})|/labels/([^/:]+))?(:predict|/metadata)?", re.IGNORECASE
)
_HTTP_STATUS = {
    Code.INVALID_ARGUMENT: 400,
    Code.FAILED_PRECONDITION: 400,
    Code.OUT_OF_RANGE: 400,
    Code.NOT_FOUND: 404,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.UNIMPLEMENTED: 501,
}


def respond(models: Models, method: str, path: str, body: bytes) -> dict[str, Any]:
    route = _ROUTE.fullmatch(path)
    if not route or (method == "POST") != (route[4] == ":predict"):
        raise ServingError(f"Malformed request: {method} {path}")
    spec = model_pb2.ModelSpec(
        name=unquote(route[1]), version_label=route[3], version=route[2] and {"value": int(route[2])}
    )
    if method == "GET":
        message = models.metadata(spec) if route[4] else models.status(spec)
        content = MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
        content.get("metadata", {}).get("signature_def", {}).pop("@type", None)
        return content
    request = json_tensors.parse_body(body)
    servable, name = models.find(spec), request.get("signature_name") or "serving_default"
    inputs = servable.signature(name.encode(errors="replace").decode(), Code.INVALID_ARGUMENT).inputs
    dtypes = {key: np.dtype(tf.as_dtype(info.dtype).as_numpy_dtype) for key, info in inputs.items()}
    return json_tensors.encode_outputs(
        servable.run(name, json_tensors.decode_inputs(request, dtypes), []), "instances" in request
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30
    models: Models

    def do_GET(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not re.fullmatch("[0-9]{1,18}", length) or "Transfer-Encoding" in self.headers:
            self._send(411, {"error": "The embedded server needs a Content-Length."}, close=True)
        elif int(length) > limits.REQUEST_BYTES:
            self._send(413, {"error": "The request is over the limit of 32 MiB. Send it in parts."}, close=True)
        elif not self.path.startswith("/v1/"):
            self.send_error(404)
        else:
            try:
                self._send(200, respond(self.models, self.command, self.path, self.rfile.read(int(length))))
            except ServingError as error:
                self._send(_HTTP_STATUS.get(error.code, 500), {"error": str(error)})

    do_POST = do_GET

    def _send(self, status: int, content: dict[str, Any], close: bool = False) -> None:
        body = json.dumps(content).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if close:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """TF Serving logs no requests either."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


def start(models: Models, host: str, port: int) -> ThreadingHTTPServer:
    server = _Server((host, port), type("Handler", (_Handler,), {"models": models}))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
