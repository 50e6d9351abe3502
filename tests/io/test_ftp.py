import ftplib
import gc
import os
import select
import threading
from pathlib import Path

import pytest

import bale

# pyftpdlib uses deprecated modules, and garbage collection may find sockets that the S3 client left open.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::pytest.PytestUnraisableExceptionWarning")

RECORDS = [{"id": i, "blob": bytes(i)} for i in range(900)]


@pytest.fixture
def server():
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    class Handler(FTPHandler):
        # `before` maps commands to hooks. Each hook runs once, and returns whether the command should go ahead.
        authorizer, before = DummyAuthorizer(), None

        def process_command(self, command, *arguments, **options):
            hooks = (self.authenticated and self.before) or {}
            hook = hooks.pop(command, None) or hooks.pop("anything", None)
            if not hook or hook(self):
                super().process_command(command, *arguments, **options)

    os.mkdir("home")
    Handler.authorizer.add_user("me", "hunter2", os.path.abspath("home"), perm="elradfmw")
    server = FTPServer(("127.0.0.1", 0), Handler, IOLoop())
    server.url = f"ftp://me:hunter2@127.0.0.1:{server.address[1]}"
    done = threading.Event()

    def serve():
        # Only the thread that polls the sockets may close them.
        while not done.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    yield server
    done.set()
    thread.join()


def test_options_come_from_the_url_and_a_commit_needs_no_copy(server):
    bale.write(f"{server.url}/data/x.bale", RECORDS, shard_size=300)
    dataset = bale.open(f"{server.url}/data/x.bale")
    assert (list(dataset), dataset.take([800, 450])) == (RECORDS, [RECORDS[800], RECORDS[450]])
    assert "hunter2" not in repr(dataset)
    assert list(bale.open(Path("home/data"))) == RECORDS


def test_threads_take_turns_while_an_earlier_connection_is_collected(server):
    bale.write("home/x.bale", RECORDS)
    earlier = [bale.open(f"{server.url}/x.bale")]
    assert earlier[0][300] == RECORDS[300]
    dataset, found = bale.open(f"{server.url}/x.bale"), []
    assert dataset[300] == RECORDS[300]
    other = threading.Thread(target=lambda: found.append(dataset[700]))

    def in_the_middle_of_a_read(handler):
        earlier.clear()
        gc.collect()
        other.start()
        # No other command may arrive while this one awaits its response.
        found.append(select.select([handler.socket], [], [], 0.3)[0])
        return True

    server.handler.before = {"RETR": in_the_middle_of_a_read}
    assert dataset[600] == RECORDS[600]
    other.join()
    assert found == [[], RECORDS[700]]


def test_ranges_that_end_while_the_server_is_still_sending(server):
    records = [bytes([i]) * 300_000 for i in range(100)]
    bale.write("home/x.bale", records)
    dataset = bale.open(f"{server.url}/x.bale")
    for position in range(99, -1, -1):
        assert dataset[position] == records[position]


@pytest.mark.parametrize("command", ["anything", "RETR"])
def test_reading_continues_after_the_server_hangs_up(server, command):
    bale.write("home/x.bale", RECORDS)
    dataset = bale.open(f"{server.url}/x.bale")
    assert dataset[300] == RECORDS[300]
    server.handler.before = {command: server.handler.handle_timeout}
    assert dataset[600] == RECORDS[600]
    assert not server.handler.before


def test_a_server_that_has_hung_up_is_not_mistaken_for_an_empty_one(server):
    bale.write("home/x.bale", RECORDS)
    server.handler.before = {"anything": server.handler.handle_timeout}
    with pytest.raises(FileExistsError):
        bale.write(f"{server.url}/x.bale", RECORDS[:1])
    assert list(bale.open("home/x.bale")) == RECORDS


def test_an_interrupted_read_leaves_no_stale_response_for_the_next(server, monkeypatch):
    bale.write("home/x.bale", RECORDS)
    dataset = bale.open(f"{server.url}/x.bale")
    assert dataset[300] == RECORDS[300]
    transfer = ftplib.FTP.transfercmd

    def interrupted(*arguments):
        transfer(*arguments).close()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ftplib.FTP, "transfercmd", interrupted)
        with pytest.raises(KeyboardInterrupt):
            dataset[600]
    assert dataset[600] == RECORDS[600]
