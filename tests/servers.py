"""Servers on loopback."""

import http.server
import re
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path


class FileHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, Path(self.server.folder, self.path[1:])
        time.sleep(server.delay)
        if not path.is_file():
            self.send_error(404)
            return
        size, wanted = (
            path.stat().st_size,
            server.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""),
        )
        start, end = (int(wanted[1]), min(int(wanted[2] or size) + 1, size)) if wanted else (0, size)
        server.requests.append((start, end))
        self.send_response(206 if wanted else 200)
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.send_header("Content-Length", end - start)
        if wanted:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        self.end_headers()
        if server.drops and end - start > 100_000:
            server.drops, end = server.drops - 1, start + 100_000
        with open(path, "rb") as file, suppress(ConnectionError):
            self.connection.sendfile(file, start, end - start)

    def log_message(self, *arguments):
        pass


@contextmanager
def web_server(folder, *, has_ranges=True, delay=0):
    """`drops` is how many long responses are still to be broken off."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FileHandler) as server:
        vars(server).update(folder=Path(folder).absolute(), has_ranges=has_ranges, delay=delay, drops=0, requests=[])
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
