"""FTP has one connection for commands, which is of use only while each of them gets its own replies."""

import contextlib
import ftplib
from collections.abc import Iterator
from typing import Any

from bale.io.stores.file_system import FileSystem


class Ftp(FileSystem):
    @contextlib.contextmanager
    def connection_lock(self) -> Iterator[None]:
        with super().connection_lock():
            files = self.files
            try:
                if not _answers(files.ftp):
                    _reconnect(files)
                yield
            except FileNotFoundError:
                raise
            except BaseException:
                files.ftp.close()  # A reply may be on its way, and would be taken for that of the next command.
                raise


def _answers(ftp: ftplib.FTP) -> bool:
    """Servers hang up on an idle client, and fsspec would take their farewell for an empty folder."""
    try:
        return ftp.sock is not None and bool(ftp.voidcmd("NOOP"))
    except ftplib.all_errors:
        return False


def _reconnect(files: Any) -> None:
    files.ftp.close()
    files.ftp.connect()
    files.ftp.login(*files.cred)
    if files.tls is True:
        files.ftp.prot_p()
