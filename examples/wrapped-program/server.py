"""A web server that knows nothing of Consul. `tsagent run` lists it for as long as it runs."""

import os
import signal
import socket
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class Hello(BaseHTTPRequestHandler):
    # Each answer goes out in one piece.
    wbufsize = -1

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"Hello from {socket.gethostname()}\n".encode())

    def log_message(self, *_):
        """Health checks would fill the log."""


signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
ThreadingTCPServer.allow_reuse_address = True
# Leaving the block waits for the requests that are under way.
with ThreadingTCPServer((os.environ.get("HOST", ""), 8080), Hello) as server:
    print("listening on port 8080", flush=True)
    server.serve_forever()
