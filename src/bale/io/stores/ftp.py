"""FTP, whose single control connection is usable only while commands and responses stay in step.

The connection is checked before each operation, and closed after any that fails or is interrupted.
"""

import contextlib
import ftplib
from collections.abc import Iterator
from typing import Any

from bale.io.stores.file_system import FileSystem


class Ftp(FileSystem):
    @contextlib.contextmanager
    def connection_lock(self) -> Iterator[None]:
        with super().connection_lock():
            client = self.client
            try:
                if not _is_connected(client.ftp):
                    _reconnect(client)
                yield
            except FileNotFoundError:
                raise
            except BaseException:
                client.ftp.close()  # A late response would be mistaken for that of the next command.
                raise


def _is_connected(ftp: ftplib.FTP) -> bool:
    """Test the connection. Servers hang up on idle clients, and fsspec would mistake that for an empty folder."""
    try:
        return ftp.sock is not None and bool(ftp.voidcmd("NOOP"))
    except ftplib.all_errors:
        return False


def _reconnect(client: Any) -> None:
    client.ftp.close()
    client.ftp.connect()
    client.ftp.login(*client.cred)
    if client.tls is True:
        client.ftp.prot_p()
