"""Runs one release of litdata: `peer.py RELEASE JOBS RESULTS`, of which the last two are pickles."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASES = {"0.2.64": ["classic"], "0.2.76": [], "0.2.76 with pyarrow": []}


def environment(release):
    overlays = [str(Path(sys.prefix, "overlays", name)) for name in RELEASES[release]]
    return {**os.environ, "PYTHONPATH": os.pathsep.join([*overlays, str(Path(__file__).parents[2] / "tests")])}


def run(release, jobs):
    """Each job is the name of a function below and its arguments."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps(jobs))
        subprocess.run(
            [sys.executable, __file__, release, "jobs", "results"],
            cwd=folder,
            env=environment(release),
            check=True,
            timeout=600,
        )
        return pickle.loads(Path(folder, "results").read_bytes())


def read(path, block_size=None):
    from litdata import StreamingDataset, TokensLoader
    from torch.utils._pytree import tree_map

    # litdata unpacks and deletes chunks where they lie, so it gets a copy.
    copy = shutil.copytree(path, Path(tempfile.mkdtemp(dir="."), "copy").absolute())
    dataset = StreamingDataset(str(copy), item_loader=TokensLoader(block_size) if block_size else None)
    return tree_map(
        lambda leaf: bytes(leaf) if isinstance(leaf, memoryview) else leaf, [dataset[i] for i in range(len(dataset))]
    )


def write(path, samples, options):
    from litdata import TokensLoader
    from litdata.streaming.writer import BinaryWriter

    os.makedirs(path)
    loader = TokensLoader() if options.pop("tokens", False) else None
    writer = BinaryWriter(str(path), item_loader=loader, **options)
    for number, sample in enumerate(samples):
        writer[number] = sample
    writer.done()
    writer.merge()


def serialize(name, make):
    import PIL.Image
    from litdata.streaming.serializers import _SERIALIZERS

    return _SERIALIZERS[name].serialize(make(PIL.Image.open) if callable(make) else make)


def claimants(items):
    from litdata.streaming.serializers import _SERIALIZERS

    return [next(name for name, one in _SERIALIZERS.items() if one.can_serialize(item)) for item in items]


def numeric(dtype, number):
    from litdata.streaming.serializers import NumericSerializer

    serializer = NumericSerializer(dtype)
    return serializer.size, serializer.serialize(number), serializer.deserialize(serializer.serialize(number)[0])


if __name__ == "__main__":
    if sys.argv[1] == "0.2.76":
        from litdata.constants import _PYARROW_AVAILABLE

        # bale brings pyarrow along, and litdata writes other chunks for those who lack it.
        _PYARROW_AVAILABLE.available = False
    jobs = pickle.loads(Path(sys.argv[2]).read_bytes())
    Path(sys.argv[3]).write_bytes(pickle.dumps([globals()[name](*arguments) for name, *arguments in jobs]))
