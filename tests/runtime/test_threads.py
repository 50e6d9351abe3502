import threading

import numpy as np
import pytest
from support import run_python

import bale
from bale.runtime.executor import ordered_map


@pytest.mark.parametrize("threads", [1, 3])
def test_no_more_calls_run_at_once_than_were_asked_for(threads):
    running, counts, together = set(), [], threading.Barrier(threads, timeout=60)

    def call(item):
        running.add(item)
        counts.append(len(running))
        together.wait()
        running.remove(item)
        return item

    assert list(ordered_map(call, range(60), threads)) == list(range(60))
    assert max(counts) == threads


def test_maps_may_nest_and_reuse_threads():
    def inner(count):
        return sum(ordered_map(abs, range(count), 2))

    before = threading.active_count()
    for _ in range(50):
        assert list(ordered_map(inner, range(6), 2)) == [0, 0, 1, 3, 6, 10]
    assert threading.active_count() < before + 30


def test_leaving_a_loop_early_stops_its_transforms():
    bale.write("a.bale", range(10_000))
    # Python waits for the threads before it calls the functions of atexit.
    code = """
        import atexit, itertools, threading, bale
        late_calls, has_begun, is_closed = [], threading.Event(), threading.Event()
        def transform(record, rng):
            if record >= 1000:
                late_calls.append(record)
                has_begun.set()
                is_closed.wait()
        batches = iter(bale.Loader(bale.open("a.bale"), 100, transform=transform, threads=2))
        list(itertools.islice(batches, 10))
        has_begun.wait()
        batches.close()
        is_closed.set()
        atexit.register(lambda: print(len(late_calls)))
    """
    # Each thread finishes the record that it is at, and not its batch.
    assert int(run_python(code).stdout) in (1, 2)


@pytest.mark.parametrize(
    "loop",
    [
        "bale.Loader(dataset, 16, shuffle=True, transform=lambda record, rng: record, threads=2)",
        "bale.Loader(dataset, 256, shuffle=True)",
        "dataset.batches(256)",
        "iter(dataset)",
    ],
)
def test_python_exits_while_a_daemon_thread_reads(loop):
    bale.write("a.bale", ({"x": np.ones(300), "image": bale.Image(b"x"), "set": {1}} for _ in range(4000)))
    code = f"""
        import bale, faulthandler, threading
        dataset, is_reading = bale.open("a.bale"), threading.Event()
        def read():
            while True:
                for _ in {loop}:
                    is_reading.set()
        threading.Thread(target=read, daemon=True).start()
        is_reading.wait()
        faulthandler.dump_traceback_later(20, exit=True)
    """
    assert [run_python(code).stderr for _ in range(4)] == [""] * 4


def test_a_thread_keeps_reading_after_the_main_thread_has_ended():
    bale.write("a.bale", range(5000))
    code = """
        import bale, threading
        def read():
            batches = iter(bale.Loader(bale.open("a.bale"), 10, transform=lambda record, rng: record))
            first = next(batches)
            threading.main_thread().join()
            print(len(first) + sum(map(len, batches)))
        threading.Thread(target=read).start()
    """
    assert run_python(code).stdout == "5000\n"


def test_a_child_forked_while_a_cached_property_is_computed_computes_it_too():
    code = """
        import faulthandler, os, threading, warnings
        from bale.runtime.locks import cached_property
        warnings.simplefilter("ignore")
        parent, has_begun = os.getpid(), threading.Event()
        class Slow:
            @cached_property
            def value(self):
                has_begun.set()
                return os.getpid() != parent or threading.Event().wait()
        slow = Slow()
        threading.Thread(target=lambda: slow.value, daemon=True).start()
        has_begun.wait()
        if not (child := os.fork()):
            faulthandler.dump_traceback_later(20, exit=True)
            os._exit(not slow.value)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code).stdout == "0\n"
