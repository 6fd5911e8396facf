"""Serving the page and its data, to those who may see them."""

import logging
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from ipaddress import ip_address
from pathlib import Path
from socketserver import TCPServer
from threading import BoundedSemaphore, Thread
from typing import Any
from urllib.parse import parse_qs, urlsplit

from prismd import wire
from prismd.errors import InputError, explain
from prismd.web.settings import LiveView
from prismd.web.watcher import Watcher

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 32
MIN_TOKEN_LENGTH = 16
STATIC = {
    "/": ("index.html", "text/html"),
    "/view.css": ("view.css", "text/css"),
    **{
        f"/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("view", "dom", "plots", "status")
    },
}
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@contextmanager
def live_view(settings: LiveView, status: Callable[[], dict[str, Any]]) -> Iterator[Watcher | None]:
    """Serve the view, and give the sink that feeds it; None if the default port is taken."""
    watcher, address = Watcher(status), f"http://{settings.host}:{settings.port}"
    try:
        server = _Server(settings, watcher)
    except OSError as error:
        problem = f"cannot serve the live view on {address}: {explain(error)}"
        if settings != LiveView():
            raise InputError(problem) from None
        log.warning("%s; running without it", problem)
        yield None
        return
    hint = f" (other hosts add /?token= and the text of {settings.token_file})"
    log.info("live view on %s%s", address, hint if settings.token_file else "")
    Thread(target=server.serve_forever, args=(0.1,), name="view", daemon=True).start()
    with server:
        try:
            yield watcher
        finally:
            server.shutdown()


def _token(path: Path) -> str:
    with suppress(FileExistsError), open(path, "x", opener=_private) as file:
        file.write(secrets.token_urlsafe(24))
    token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    if len(token) < MIN_TOKEN_LENGTH or not re.fullmatch(r"[\w.~-]+", token, re.ASCII):
        raise InputError(
            f"{path}: a token is {MIN_TOKEN_LENGTH} or more letters and digits; "
            "delete the file to have one made"
        )
    return token


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class _Server(ThreadingHTTPServer):
    def __init__(self, settings: LiveView, watcher: Watcher) -> None:
        self.watcher = watcher
        self.token = _token(settings.token_file) if settings.token_file else None
        self.names = {"localhost", "127.0.0.1", "[::1]", *map(str.lower, settings.names)}
        self._places = BoundedSemaphore(MAX_CONNECTIONS)
        super().__init__((str(settings.host), settings.port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own looks up a name, which stalls without DNS

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):  # the viewer left
                super().finish_request(request, client_address)
        finally:
            self._places.release()


class _Handler(BaseHTTPRequestHandler):
    """Answers GET alone."""

    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        try:
            url = urlsplit(self.path)
            query = {key: values[0] for key, values in parse_qs(url.query).items()}
            self._answer(url.path, query)
        except ValueError:
            self._send(HTTPStatus.BAD_REQUEST, b"The address is malformed.")

    def _answer(self, path: str, query: dict[str, str]) -> None:
        has_token = self._is_token(query.get("token", ""))
        if not self._is_own_page(path):
            refusal = b"Open the view by this machine's address, or add its name to view.names."
            self._send(HTTPStatus.FORBIDDEN, refusal)
        elif has_token and path == "/":  # keep it out of the address bar and history
            cookie = f"prismd={self.server.token}; HttpOnly; SameSite=Lax; Path=/"
            self._send(HTTPStatus.SEE_OTHER, b"", extra={"Location": "/", "Set-Cookie": cookie})
        elif has_token or self._is_local() or self._has_cookie():
            self._serve(path, query)
        else:
            self._send(HTTPStatus.UNAUTHORIZED, b"Add ?token= and the rig's token to the address.")

    def _serve(self, path: str, query: dict[str, str]) -> None:
        watcher = self.server.watcher
        if path in STATIC:
            name, kind = STATIC[path]
            self._send(HTTPStatus.OK, (files(__package__) / "static" / name).read_bytes(), kind)
        elif path == "/state":
            state = watcher.state(query.get("run", ""), int(query.get("after", 0)))
            self._send(HTTPStatus.OK, wire.json(state), "application/json")
        elif path == "/detection":
            evidence = watcher.evidence(query.get("key", ""))
            self._send(HTTPStatus.OK, wire.json(evidence), "application/json")
        else:
            self._send(HTTPStatus.NOT_FOUND, b"There is no such page.")

    def _is_own_page(self, path: str) -> bool:
        """False for another site's request, even one whose name was made to point here."""
        host = self.headers.get("Host", "").lower()
        name = re.sub(r":\d+$", "", host)
        followed_link = path == "/" and self.headers.get("Sec-Fetch-Mode") == "navigate"
        return (
            name in {*self.server.names, self.connection.getsockname()[0]}
            and self.headers.get("Origin", f"http://{host}").lower() == f"http://{host}"
            and (
                followed_link or self.headers.get("Sec-Fetch-Site") in (None, "none", "same-origin")
            )
        )

    def _is_local(self) -> bool:
        return ip_address(self.client_address[0]).is_loopback

    def _has_cookie(self) -> bool:
        tokens = re.findall(r"(?:^|; *)prismd=([^;]*)", self.headers.get("Cookie", ""))
        return any(map(self._is_token, tokens))

    def _is_token(self, given: str) -> bool:
        token = self.server.token
        return token is not None and secrets.compare_digest(given.encode(), token.encode())

    def _send(
        self,
        status: HTTPStatus,
        body: bytes,
        kind: str = "text/plain",
        extra: dict[str, str] | None = None,
    ) -> None:
        self.send_response(status)
        content = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (HEADERS | content | (extra or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are too many to log, and one may hold the token."""
