"""Forks and signals inside `with Writer`."""

import os

import pytest
from support import run_python

import bale

NAMES = ["x.bale", "x.bale.zst", "x.tfrecord.gz", "x.jsonl", "x.litdata", "x.parquet", "x.protobuf"]


def count_of(name):
    numbers = [record["text"] for record in bale.open(name, schema={"text": str})]
    assert numbers == [f"{i:0100}" for i in range(len(numbers))]
    return len(numbers)


@pytest.mark.parametrize("ending", ["pass", "sys.exit()", "writer.close()", "writer.write({'text': 'child'})"])
@pytest.mark.parametrize(
    "opening",
    [
        "'x.bale'",
        "'x.bale', append=True",
        "'x.litdata', shard_size=2",
        "'x.parquet'",
        "open('x.parquet', 'wb'), format='parquet'",
        "open('x.jsonl', 'wb', 0), format='jsonl'",
    ],
)
def test_a_forked_child_leaves_its_parents_output_alone(opening, ending):
    if "append" in opening:
        bale.write("x.bale", [])
    code = f"""
        import os, sys, bale
        with bale.Writer({opening}) as writer:
            writer.write_batch({{"text": [f"{{i:0100}}" for i in range(5000 if "bale" in {opening!r} else 5)]}})
            if os.fork():
                os.wait()
                writer.write({{"text": f"{{writer._session.part().count:0100}}"}})
            else:
                {ending}
    """
    errors = run_python(code).stderr
    assert ("forked process cannot" in errors) == ("child" in ending)
    [name] = os.listdir()
    assert count_of(name) == (5001 if "bale" in opening else 6)


@pytest.mark.parametrize("name", NAMES)
def test_every_record_is_there_after_many_ctrl_cs_were_caught(name):
    code = f"""
        import signal, bale
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with bale.Writer({name!r}, shard_size=2000) as writer:
            for trial in range(150):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 1e-3 + trial * 1e-5)
                    while True:
                        done = writer._session.part().count
                        if trial % 2:
                            writer.write({{"text": f"{{done:0100}}"}})
                        else:
                            writer.write_batch({{"text": [f"{{done + i:0100}}" for i in range(70)]}})
                except KeyboardInterrupt:
                    assert writer._session.part().count - done in (0, 1, 70)
            print(writer._session.part().count)
    """
    assert int(run_python(code).stdout) == count_of(name) > 0


@pytest.mark.parametrize("name", ["x.bale", "x.litdata"])
def test_a_second_ctrl_c_leaves_the_records_for_repair(name):
    code = f"""
        import signal, sys, bale
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt_twice(event, arguments):
            if event == "open" and str(arguments[0]).endswith("shard-0-3"):
                signal.raise_signal(signal.SIGINT)
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(interrupt_twice)
        with bale.Writer({name!r}, shard_size=10) as writer:
            try:
                for i in range(100):
                    writer.write({{"text": f"{{i:0100}}"}})
            except KeyboardInterrupt:
                pass
    """
    assert f"`bale repair {name}` saves" in run_python(code, check=False).stderr
    assert bale.repair(name).records == count_of(name) == 30
