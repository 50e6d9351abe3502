"""Takes away the calls and folders that Linux has and macOS lacks, for `make test-without-linux`.

Python imports this at startup from PYTHONPATH, so it also applies to the processes that tests start.
"""

import errno
import os
import re
import sys

LINUX_ONLY = {
    "os": r"sched_[gs]et\w+|posix_fa\w+|POSIX_FADV_\w+|fdatasync|pipe2|copy_file_range|splice|memfd_create|eventfd\w*"
    r"|pidfd_open|\w+xattr|RWF_\w+|O_(DIRECT|NOATIME|PATH|TMPFILE)",
    "fcntl": r"F_[GS]ETPIPE_SZ|F_\w+_SEALS|FICLONE\w*",
    "mmap": r"MAP_POPULATE|MADV_(HUGEPAGE|NOHUGEPAGE|DONTFORK|REMOVE)",
    "resource": r"prlimit|RUSAGE_THREAD",
    "select": r"epoll",
    "signal": r"sigtimedwait|sigwaitinfo|pidfd_send_signal|SIGRTM\w+",
    "socket": r"TCP_(QUICKACK|CORK|KEEPIDLE|USER_TIMEOUT)|MSG_MORE",
}
FOLDERS = ("/proc", "/sys/", "/dev/shm")


def is_hidden(path, caller):
    """Libraries such as psutil know that they run on Linux, so the folders stay visible to them."""
    if not isinstance(path, str | os.PathLike) or not str(path).startswith(FOLDERS):
        return False
    while (module := caller.f_globals.get("__name__", "").partition(".")[0]) in sys.stdlib_module_names:
        if not (caller := caller.f_back):
            return False
    return module == "bale" or "site-packages" not in caller.f_code.co_filename


def hide_folders(event, arguments):
    # There is no calling frame while the interpreter opens its script.
    if event in ("open", "os.listdir", "os.mkdir", "os.scandir") and is_hidden(arguments[0], sys._getframe().f_back):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])


def access(path, *arguments, real_access=os.access, **options):
    return not is_hidden(path, sys._getframe(1)) and real_access(path, *arguments, **options)


for module_name, pattern in LINUX_ONLY.items():
    module = __import__(module_name)
    for name in filter(re.compile(pattern).fullmatch, dir(module)):
        delattr(module, name)
        if name in getattr(module, "__all__", ()):
            module.__all__.remove(name)
os.access = access
if sys.version_info >= (3, 13):
    os.process_cpu_count = os.cpu_count  # As Python defines it where there is no sched_getaffinity.
sys.addaudithook(hide_folders)
