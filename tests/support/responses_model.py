"""A scripted model behind OpenAI's Responses API, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def scripted_model(script):
    """Serves a generator that yields `(tool, arguments)` and is sent each call's output.

    Yields the base URL and the list of requests.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            requests.append(request)
            output = request["input"][-1].get("output")
            if isinstance(output, list):
                output = "".join(part["text"] for part in output)
            try:
                name, arguments = script.send(output)
                item = {"type": "function_call", "call_id": f"call_{len(requests)}", "name": name}
                item["arguments"] = json.dumps(arguments)
            except StopIteration:
                content = [{"type": "output_text", "text": "finished", "annotations": []}]
                item = {"type": "message", "id": "m", "role": "assistant", "content": content}
            reply = {"id": f"resp_{len(requests)}", "object": "response", "output": [item]}
            body = json.dumps(reply | {"model": request["model"], "status": "completed"}).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
