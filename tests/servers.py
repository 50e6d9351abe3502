"""Servers on loopback."""

import hashlib
import http.server
import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.server.answer(self)

    do_HEAD = do_POST = do_GET

    @property
    def name(self):
        return unquote(urlsplit(self.path).path)

    @property
    def query(self):
        return parse_qs(urlsplit(self.path).query)

    def begin(self, status, size, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": size, **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, status, body=b"", **headers):
        self.begin(status, len(body), **headers)
        self.wfile.write(body if self.command != "HEAD" else b"")

    def send_file(self, path):
        server = self.server
        if not path.is_file():
            self.reply(404)
            return
        size = path.stat().st_size
        wanted = server.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        start, end = (int(wanted[1]), min(int(wanted[2] or size) + 1, size)) if wanted else (0, size)
        with server.waiting():
            time.sleep(server.delay)
        span = f"bytes {start}-{end - 1}/{size}" if wanted else None
        self.begin(
            206 if wanted else 200, end - start, ETag=(server.has_tags and tag_of(path)) or None, Content_Range=span
        )
        if self.command == "HEAD":
            return
        server.requests.append((start, end))
        if server.drops and end - start > 100_000:
            server.drops, end, self.close_connection = server.drops - 1, start + 100_000, True
        began, step = time.perf_counter(), 1 << 20
        with open(path, "rb") as file:
            for at in range(start, end, step):
                time.sleep(max(0, began + (min(at + step, end) - start) / server.rate - time.perf_counter()))
                self.connection.sendfile(file, at, min(step, end - at))

    def log_message(self, *arguments):
        pass


def tag_of(path):
    return f'"{path.stat().st_mtime_ns}"'


class Server(http.server.ThreadingHTTPServer):
    """`rate` is in bytes a second for each connection. `drops` is how many long replies are still to be broken off."""

    request_queue_size = 256

    def __init__(self, answer, *, has_ranges=True, has_tags=True, delay=0, rate=float("inf")):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}"
        self.has_ranges, self.has_tags, self.delay, self.rate = has_ranges, has_tags, delay, rate
        self.drops = self.most_at_once = 0
        self.requests, self._waiting = [], set()

    @contextmanager
    def waiting(self):
        self._waiting.add(threading.get_ident())
        self.most_at_once = max(self.most_at_once, len(self._waiting))
        yield
        self._waiting.discard(threading.get_ident())

    @property
    def sent(self):
        return sum(end - start for start, end in self.requests)

    def forget(self):
        self.requests, self.most_at_once = [], 0


@contextmanager
def serving(answer, **options):
    with Server(answer, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def files_in(folder):
    """It also answers what reading from S3 asks, with the folders in `folder` as buckets."""
    folder = Path(folder).absolute()

    def answer(request):
        path = folder / request.name[1:]
        if request.command == "HEAD" and path.parent == folder and path.is_dir():
            return request.reply(200)
        if "list-type" not in request.query:
            return request.send_file(path)
        time.sleep(request.server.delay)
        entries = (
            f"<Contents><Key>{file.name}</Key><Size>{file.stat().st_size}</Size><ETag>{tag_of(file)}</ETag></Contents>"
            for file in sorted(path.iterdir())
            if file.name.startswith(request.query.get("prefix", [""])[0])
        )
        return request.reply(200, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode())

    return answer


def web_server(folder, **options):
    return serving(files_in(folder), **options)


class Hub:
    """The Hugging Face Hub's interface to one repository. Each commit is a folder, and `main` is the last."""

    def __init__(self, token):
        self.commits, self._token = {}, token

    def commit(self, folder):
        self.commits[hashlib.sha1(str(folder).encode()).hexdigest()] = Path(folder).absolute()

    def __call__(self, request):
        form = parse_qs(request.rfile.read(int(request.headers["Content-Length"] or 0)).decode())
        if request.headers["Authorization"] != f"Bearer {self._token}":
            return request.reply(401, X_Error_Code="RepoNotFound")
        found = re.fullmatch(r"(?:/api)?/datasets/owner/name(?:/([\w-]+)/(\w+)/?(.*))?", request.name)
        if not found:
            return request.reply(404, X_Error_Code="RepoNotFound")
        kind, revision, inner = found.groups("")
        commit = list(self.commits)[-1] if revision in ("", "main") else revision
        root = self.commits[commit]
        if kind == "resolve":
            return request.send_file(root / inner)
        if kind == "tree":
            if not (root / inner).is_dir():
                return request.reply(404, X_Error_Code="EntryNotFound")
            is_deep = request.query.get("recursive", [""])[0].lower() == "true"
            paths = (root / inner).glob("**/*" if is_deep else "*")
        else:
            paths = [root / path for path in form.get("paths", []) if (root / path).exists()]
        entries = [self._entry(path, root) for path in paths]
        body = entries if kind in ("tree", "paths-info") else {"id": "owner/name", "sha": commit}
        return request.reply(200, json.dumps(body).encode(), Content_Type="application/json")

    @staticmethod
    def _entry(path, root):
        data = path.read_bytes() if path.is_file() else b""
        kind = "file" if path.is_file() else "directory"
        return {
            "type": kind,
            "path": str(path.relative_to(root)),
            "size": len(data),
            "oid": hashlib.sha1(data).hexdigest(),
        }
