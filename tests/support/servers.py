"""A scripted model server on loopback, for replies and failures that a real one will not make to order."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(body):
    choice = {"text": rf"\boxed{{{body['seed'] % 2}}}", "finish_reason": "stop"}
    return 200, {"choices": [choice], "usage": {"completion_tokens": 4}}


class Handler(BaseHTTPRequestHandler):
    def _reply(self, status, content, headers=None):
        data = json.dumps(content).encode()
        self.send_response(status)
        for header in (headers or {}).items():
            self.send_header(*header)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        self._reply(200, {"data": [{"id": "served", "max_model_len": 40}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append({**body, "path": self.path, "key": self.headers["Authorization"]})
        if reply := self.server.answer(body):
            self._reply(*reply)

    def log_message(self, *_):
        pass


class RoomyHandler(Handler):
    """Serves a model whose context holds solutions of a real length."""

    def do_GET(self):
        self._reply(200, {"data": [{"id": "served", "max_model_len": 32768}]})


@contextlib.contextmanager
def serving(handler=Handler):
    """Its `answer` is a function from a request's body to a status and a reply; `seen` has the requests."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler, bind_and_activate=False) as running:
        running.request_queue_size = 256
        running.server_bind()
        running.server_activate()
        running.seen, running.answer, running.url = [], completion, f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield running
        finally:
            running.shutdown()
