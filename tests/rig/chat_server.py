"""A stand-in for an OpenAI-style endpoint, on the loopback address, for the faults that a real server will not show."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text, finish="stop"):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text}}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 3}}


@contextmanager
def chat_server(answer):
    """`answer(text)` gives a status and a body, or its pieces. Yields the teacher's options, and the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"authorization": self.headers["Authorization"]})
            status, reply = answer(body["messages"][-1]["content"])
            with suppress(ConnectionError):  # the client has given up
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After", "0.01")
                self.end_headers()
                for piece in [json.dumps(reply).encode()] if isinstance(reply, dict) else reply:
                    self.wfile.write(piece)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield {"teacher_model": "big", "teacher_base_url": f"http://127.0.0.1:{server.server_port}/v1"}, requests
        finally:
            server.shutdown()
