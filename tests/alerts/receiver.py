"""A webhook on loopback, whose refusals echo the secret path."""

import http.server
import json
import threading

SECRET = "s3cr3t-t0ken"


class Receiver(http.server.ThreadingHTTPServer):
    """Answers with `replies`, each a status and headers, and then with 200. A status of None never answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/services/{SECRET}"
        self.replies, self.bodies, self.requests = [], [], []
        self.closing = threading.Event()

    def shutdown(self):
        self.closing.set()
        super().shutdown()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.requests.append((self.path, self.headers))
        status, headers = self.server.replies.pop(0) if self.server.replies else (200, {})
        if status is None:
            self.server.closing.wait(30)
            return
        self.send_response(status, self.path)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass
