"""Serving the page and its data, to those who may see them."""

import getpass
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from socketserver import TCPServer
from threading import BoundedSemaphore, Thread
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from xstatic.pkg import leaflet

from prismd import wire
from prismd.errors import InputError, explain
from prismd.web.board import Board
from prismd.web.settings import LiveView

MAX_CONNECTIONS = 32
MIN_TOKEN_LENGTH = 16
MAX_BODY_BYTES = 32 << 10
STATIC = {
    "/": Path(__file__).with_name("static") / "index.html",
    **{f"/{path.name}": path for path in Path(__file__).with_name("static").iterdir()},
    **{f"/{name}": Path(leaflet.BASE_DIR, name) for name in ("leaflet.js", "leaflet.css")},
}
KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _Verdict(msgspec.Struct):
    id: str
    verdict: str
    note: str = ""
    who: str = ""


@contextmanager
def serving(settings: LiveView, board: Board, key: str | None = None) -> Iterator[str]:
    """Gives the page's address. With a `key`, only those who have it can give verdicts."""
    address = f"http://{settings.host}:{settings.port}"
    try:
        server = _Server(settings, board, key)
    except OSError as error:
        raise InputError(f"cannot serve the page on {address}: {explain(error)}") from None
    Thread(target=server.serve_forever, args=(0.1,), name="view", daemon=True).start()
    with server:
        try:
            yield address
        finally:
            server.shutdown()


def secret(path: Path) -> str:
    """The text of a file that only this user can read, which is made if need be."""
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
    def __init__(self, settings: LiveView, board: Board, key: str | None) -> None:
        self.board, self.key = board, key
        self.token = secret(settings.token_file) if settings.token_file else None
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
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        try:
            url = urlsplit(self.path)
            query = {key: values[0] for key, values in parse_qs(url.query).items()}
            self._answer(url.path, query)
        except InputError as error:
            self._send(HTTPStatus.CONFLICT, explain(error).encode(errors="replace"))
        except (ValueError, KeyError):
            self._send(HTTPStatus.BAD_REQUEST, b"The request is malformed.")

    do_POST = do_GET

    def _answer(self, path: str, query: dict[str, str]) -> None:
        has_token = self._is_token(query.get("token", ""))
        if not self._is_own_page(path):
            refusal = b"Open the view by this machine's address, or add its name to view.names."
            self._send(HTTPStatus.FORBIDDEN, refusal)
        elif has_token and path == "/":  # keep it out of the address bar and history
            cookie = f"prismd={self.server.token}; HttpOnly; SameSite=Lax; Path=/"
            self._send(HTTPStatus.SEE_OTHER, b"", more={"Location": "/", "Set-Cookie": cookie})
        elif has_token or self._is_local() or self._has_cookie():
            self._serve(path, query)
        else:
            self._send(HTTPStatus.UNAUTHORIZED, b"Add ?token= and the rig's token to the address.")

    def _serve(self, path: str, query: dict[str, str]) -> None:
        board, answer = self.server.board, None
        if self.command == "POST":
            if path != "/verdict" or not self._may_judge():
                return self._send(HTTPStatus.FORBIDDEN, b"This page can only watch.")
            size = min(max(int(self.headers.get("Content-Length", 0)), 0), MAX_BODY_BYTES)
            said = msgspec.json.decode(self.rfile.read(size), type=_Verdict)
            try:
                who = said.who or getpass.getuser()
                answer = board.judge(said.id, said.verdict, said.note, who)
            except OSError as error:
                raise InputError(f"the verdict was not saved: {explain(error)}") from None
        elif path in STATIC:
            return self._send(HTTPStatus.OK, STATIC[path].read_bytes(), KINDS[STATIC[path].suffix])
        elif path == "/state":
            answer = board.state(query.get("run", ""), int(query.get("after", 0)))
            board.shown_at = time.monotonic() if "X-Key" in self.headers else board.shown_at
            answer["may_judge"], answer["has_key"] = self._may_judge(), bool(self.server.key)
        elif path == "/card":
            answer = board.card(query["id"])
        elif path == "/ground":
            box = [*map(float, query["box"].split(","))]
            answer = board.ground(query.get("layer", ""), box, float(query["zoom"]))
        else:
            return self._send(HTTPStatus.NOT_FOUND, b"There is no such page.")
        return self._send(HTTPStatus.OK, wire.json(answer), "application/json")

    def _may_judge(self) -> bool:
        """The page always sends this header, and no other site's form or script can."""
        given, key = self.headers.get("X-Key"), self.server.key
        if given is None or not self.server.board.path:
            return False
        return not key or secrets.compare_digest(given.encode(), key.encode())

    def _is_own_page(self, path: str) -> bool:
        """False for another site's request, even one whose name was made to point here."""
        host = self.headers.get("Host", "").lower()
        name = re.sub(r":\d+$", "", host)
        followed_link = path == "/" and self.headers.get("Sec-Fetch-Mode") == "navigate"
        same_site = self.headers.get("Sec-Fetch-Site") in (None, "none", "same-origin")
        return (
            name in {*self.server.names, self.connection.getsockname()[0]}
            and self.headers.get("Origin", f"http://{host}").lower() == f"http://{host}"
            and (followed_link or same_site)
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
        self, status: int, body: bytes, kind: str = "text/plain", more: Mapping[str, str] = {}
    ) -> None:
        self.send_response(status)
        content = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in {**HEADERS, **content, **more}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are too many to log, and one may hold the token."""
