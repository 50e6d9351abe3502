"""The page of recipes, on small stand-ins for the data that it names."""

import re
import shutil
from pathlib import Path

import fsspec
import pytest
import soundfile
from media_samples import picture_file, video_file
from moto.server import ThreadedMotoServer
from support import GOLDEN, run_python

import bale

PAGE = Path(__file__).parent.parent / "docs" / "recipes.md"
CHECKS = """
assert (top.shape, chunk.shape) == ((18, 2, 96, 96, 3), (18, 16, 2))
assert (waveforms.shape, sorted(speakers)) == ((2, 48_000), [0, 1])
assert (len(labels), centred.shape[1:], texts) == (3, (4, 2), ["good"] * 5)
"""


# The S3 client and server leave sockets to the collector, and use deprecated calls.
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_the_recipes_run(monkeypatch):
    pictures = [{"image/encoded": picture_file("JPEG"), "image/class/label": i} for i in range(3)]
    bale.write("imagenet/train.tfrecord", pictures, shard_size=2)
    for action in ("jump", "run"):
        Path("kinetics", action).mkdir(parents=True)
        Path("kinetics", action, "a.mp4").write_bytes(video_file(has_sound=False))
    shutil.copytree(GOLDEN / "tfds/robot", "robot")
    shutil.copytree(GOLDEN / "lerobot/v3.0-video", "drawers")
    bale.write("corpus.jsonl.gz", [{"text": "some wörds " * (1 + i)} for i in range(100)])
    for path, seconds in {Path("speakers/a/1.flac"): 5, Path("speakers/b/1.wav"): 1}.items():
        path.parent.mkdir(parents=True)
        soundfile.write(path, [0.5] * 8000 * seconds, 8000)
    bale.write("reviews/en/train.parquet", [{"text": "good"}] * 5)
    Path("reviews/README.md").write_text("---\nconfigs:\n- config_name: en\n  data_dir: en\n---\n")

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = "http://{}:{}".format(*server.get_host_and_port())
        for name, value in {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        store = fsspec.filesystem("s3", endpoint_url=url, key="key", secret="secret")
        store.mkdir("datasets")
        store.put("reviews", "datasets/reviews", recursive=True)
        run_python("\n".join([*re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL), CHECKS]))
    finally:
        server.stop()
