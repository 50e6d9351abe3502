"""Forking while another thread is in the middle of an import."""

import textwrap

import pytest
from media_samples import picture_file
from support import run_python

import bale

# Delays the first import of a module until a fork is under way, and a little longer. Hooks run in reverse order of
# registration, so the one here runs before bale's. Like many libraries, the module then asks for a logger.
PRELUDE = """
import faulthandler, importlib.machinery, os, sys, threading, time, warnings
import bale, logging
warnings.filterwarnings("ignore", category=DeprecationWarning)
is_importing, is_forking = threading.Event(), threading.Event()
# The import goes on once the fork waits for it, or has happened without waiting.
os.register_at_fork(after_in_parent=is_forking.set)
time.sleep = lambda seconds, sleep=time.sleep: (is_forking.set(), sleep(seconds))
exec_module = importlib.machinery.SourceFileLoader.exec_module

def exec_slowly(loader, module):
    if module.__name__ == sys.argv[1] and not is_importing.is_set():
        is_importing.set()
        is_forking.wait()
        logging.getLogger("slow")
    exec_module(loader, module)

importlib.machinery.SourceFileLoader.exec_module = exec_slowly

def run_on_new_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results

def fork_during(function, daemon=False):
    threading.Thread(target=function, daemon=daemon).start()
    is_importing.wait()
    return os.fork()
"""


def run(code, module):
    return run_python(PRELUDE + textwrap.dedent(code), module)


@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("pyarrow", "bale.open('a.parquet')"),
        ("PIL.Image", "bale.open('a.bale')[0].decode()"),
        ("fsspec.implementations.memory", "bale.write('memory://a.bale', [1], overwrite=True)"),
        ("bale.formats.table.parquet.shard", "bale.open('a.parquet')"),
        ("bale.loader.loader", "bale.Loader"),
    ],
)
def test_a_child_forked_during_a_lazy_import_can_use_the_module(module, call):
    bale.write("a.parquet", [{"id": 1}])
    bale.write("a.bale", [bale.Image(picture_file("gif"))])
    code = f"""
        child = fork_during(lambda: {call})
        faulthandler.dump_traceback_later(60, exit=True)
        # A new thread would block if the fork had left the import lock or the logging lock held.
        assert run_on_new_thread(lambda: (__import__("colorsys"), logging.getLogger("new")))
        if not child:
            {call}
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """
    result = run(code, module)
    assert (result.stdout, result.stderr) == ("0\n", "")


def test_a_fork_does_not_wait_for_the_programs_own_imports():
    code = """
        time.sleep = lambda seconds: threading.Event().wait()
        if not fork_during(lambda: __import__("colorsys"), daemon=True):
            os._exit(0)
    """
    assert run(code, "colorsys").stderr == ""


def test_a_fork_warns_and_goes_ahead_if_an_import_never_ends():
    code = """
        bale.runtime.fork._MAX_WAIT_SECONDS = 0.1
        is_forking.wait = threading.Event().wait
        if not fork_during(lambda: bale.Loader, daemon=True):
            os._exit(0)
    """
    warning = run(code, "bale.loader.loader").stderr
    assert "RuntimeWarning: Forking while another thread is still importing" in warning
