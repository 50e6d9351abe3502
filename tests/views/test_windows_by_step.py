"""Windows over shards that read single steps, compared with windows over the same episodes read whole."""

import os
import pickle

import numpy as np
import pytest
from support import assert_same

import bale
from bale.columns.model import Objects
from bale.columns.typed_columns import to_typed_column
from bale.formats.base.block import ValueBlock
from bale.formats.base.episodes import StepShard
from bale.formats.base.shard import ReadOptions
from bale.io.file_objects import MemoryFile
from bale.values.video_frames import FrameReference
from bale.views.files import Files
from bale.views.info import ViewInfo

OFFSETS = {"camera": [-1, 0], "action": range(3)}


class CameraShard(StepShard):
    """Its frames refer to a video that cannot be decoded, so anything that touches their pixels or bytes fails."""

    def __init__(self, lengths):
        super().__init__(MemoryFile(b"episodes"), ReadOptions())
        self.lengths, self.video = lengths, bale.Video(b"no video")

    def step(self, name, row, at):
        if name == "action":
            return np.float32([self.lengths[row], at])
        return bale.Image._referring_to(FrameReference(self.video, 100 * self.lengths[row] + at, 0, "camera"))

    def episode(self, row):
        steps = {name: [self.step(name, row, at) for at in range(self.lengths[row])] for name in OFFSETS}
        return {"steps": steps, "length": self.lengths[row]}

    def count(self, up_to=None):
        return len(self.lengths)

    def read(self, rows):
        return [ValueBlock(rows.tolist(), self.episode, "episodes", rows, 1000 * len(rows))]

    def scan(self, start=0):
        return iter(self.read(np.arange(start, self.count())))

    def step_counts(self, root, names):
        return np.array(self.lengths) if root == "steps" and set(names) <= set(OFFSETS) else None

    def read_steps(self, root, name, rows, steps):
        pairs = list(zip(rows.tolist(), steps.tolist(), strict=True))
        assert pairs == sorted(set(pairs))
        return to_typed_column(Objects([self.step(name, *pair) for pair in pairs]))


def cameras():
    return bale.Dataset(Files([CameraShard([3, 1, 0, 5]), CameraShard([8, 2, 4])], ViewInfo()))


def with_times(window, rng=None):
    return window | {"camera": [frame._frame.time for frame in window["camera"]]}


def shuffle_of(windows):
    return bale.Loader(windows, 4, shuffle=True).state_dict()["shuffle"]


VIEWS = {
    "all": lambda ds: ds,
    "slice": lambda ds: ds[5:0:-2],
    "select": lambda ds: ds.select([6, 0, 6, 3]),
    "filter": lambda ds: ds.filter(lambda episode: episode["length"] != 5),
    "shuffle": lambda ds: ds.shuffle(seed=3),
    "concat": lambda ds: bale.concat([ds[4:], cameras(), ds]),
    "mix": lambda ds: bale.mix([ds, ds[:2]], [2, 1], length=20, seed=1),
}


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("view", VIEWS)
def test_steps_are_found_through_other_views(view, stride):
    episodes = VIEWS[view](cameras())
    by_step, whole = (
        ds.windows("steps", OFFSETS, stride=stride, keep=["length"]) for ds in (episodes, episodes.map(dict))
    )
    assert (shuffle_of(by_step), shuffle_of(whole)) == ("global", "blocks")
    expected = list(map(with_times, whole))
    assert_same(list(map(with_times, pickle.loads(pickle.dumps(by_step)))), expected)
    assert_same(list(map(with_times, by_step.take([2, 0, 2]))), [expected[2], expected[0], expected[2]])


def where_and_when(window, rng):
    return {"process": os.getpid(), "camera": window["camera"], "action": window["action"]}


@pytest.mark.parametrize("options", [{}, {"transform": where_and_when, "workers": 1}])
def test_frames_stay_references_in_batches_and_workers(options):
    batches = list(bale.Loader(cameras().windows("steps", OFFSETS), 5, shuffle=True, **options))
    assert sum(len(batch["camera"]) for batch in batches) == 23
    for batch in batches:
        assert os.getpid() not in batch.get("process", ())
        assert [frames[1]._frame.time for frames in batch["camera"]] == (batch["action"][:, 0] @ [100, 1]).tolist()


def test_fields_that_the_shard_lacks_are_named():
    with pytest.raises(bale.SchemaError, match=r"record 0.*steps/other: the record lacks"):
        cameras().windows("steps", {"other": [0]})
    with pytest.raises(bale.SchemaError, match=r"record 0.*field other: the record lacks"):
        cameras().windows("steps", OFFSETS, keep=["other"])
