"""An OAuth token server on loopback. A test broker takes its tokens unsigned."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, unquote_plus


def unsigned_token(lifetime):
    claims = {"sub": "ada", "iat": time.time() - 1, "exp": time.time() + lifetime}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.forms.append(parse_qs(self.rfile.read(int(self.headers["content-length"])).decode()))
        login = base64.b64decode(self.headers["authorization"].removeprefix("Basic ")).decode()
        status, body = server.instead or (401, '{"error": "invalid_client"}')
        if not server.instead and tuple(map(unquote_plus, login.split(":"))) == server.login:
            server.given.append(unsigned_token(server.lifetime))
            grant = {"access_token": server.given[-1], "expires_in": str(server.lifetime)}
            status, body = 200, json.dumps(grant)
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class TokenServer(HTTPServer):
    lifetime, instead = 100, None  # the latter is a status and a body

    def __init__(self, client, secret):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.login, self.forms, self.given = (client, secret), [], []
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
