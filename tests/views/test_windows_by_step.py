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
from bale.io.local import LocalFile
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


FIELDS = ["observation", "observation/pixels", "jpeg", "action", "tokens", "reward", "words", "extra"]
STORED_OFFSETS = {name: [-1, 0, 2] for name in FIELDS}


def stored_episode(number, length, layout=dict):
    """Its tokens are packed in another width than its neighbours', and only some of its images are blobs."""
    rng = np.random.default_rng(number)
    steps = {
        "observation": {"pixels": rng.integers(0, 256, (length, 96, 96, 3), "u1"), "state": rng.random((length, 100))},
        "jpeg": [bale.Image(rng.bytes(20_000 if at % 3 else 500)) for at in range(length)],
        "action": rng.random((length, 7), np.float32),
        "tokens": rng.integers(0, 200 ** (1 + number % 3), (length, 40)),
        "reward": rng.random(length),
        "words": np.array([f"step {at}" for at in range(length)], "U9"),
        "extra": [{"at": at, "pair": (at / 2, np.arange(at % 3)), "note": None} for at in range(length)],
    }

    def step(value, at):
        return {name: step(own, at) for name, own in value.items()} if type(value) is dict else value[at]

    return {
        "goal": rng.random(300),
        "steps": steps if layout is dict else [step(steps, at) for at in range(length)],
        "about": {"task": f"task {number}"},
    }


def write_episodes(layout=dict, name="x.bale", **options):
    bale.write(name, [stored_episode(*own, layout) for own in enumerate([30, 1, 0, 17, 9])], **options)


@pytest.mark.parametrize("layout", [dict, list])
@pytest.mark.parametrize("options", [{}, {"fields": ["steps", "goal", "about"], "arrays": "stored"}])
def test_large_stored_episodes_give_the_same_windows(layout, options):
    write_episodes(layout, shard_size=2)
    episodes = bale.open("x.bale", **options)
    by_step, whole = (
        ds.windows("steps", STORED_OFFSETS, keep=["goal", "about/task"]) for ds in (episodes, episodes.map(dict))
    )
    assert shuffle_of(by_step) == "global"
    assert_same(list(by_step), list(whole))
    assert_same(list(pickle.loads(pickle.dumps(by_step)).batches(25)), list(whole.batches(25)))
    loaders = [bale.Loader(windows, 16, shuffle=True, blocks=False) for windows in (by_step, whole)]
    assert_same(*map(list, loaders))


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read = [], LocalFile.read_extents

    def counting(file, extents):
        sizes.append(int(np.diff(extents).sum()))
        return read(file, extents)

    monkeypatch.setattr(LocalFile, "read_extents", counting)
    return sizes


def test_a_window_reads_only_its_steps_and_a_cached_index_needs_no_scan(bytes_read):
    write_episodes()
    expected = bale.open("x.bale", cache_dir="cache").windows("steps", {"observation/pixels": [0, 1]})[40]
    assert sum(bytes_read) > os.path.getsize("x.bale") * 0.9
    bytes_read.clear()
    assert_same(bale.open("x.bale", cache_dir="cache").windows("steps", {"observation/pixels": [0, 1]})[40], expected)
    assert 2 * 96 * 96 * 3 <= sum(bytes_read) < 3 * 96 * 96 * 3


def test_compressed_and_small_episodes_are_read_whole():
    write_episodes(compression="zstd")
    bale.write("small.bale", [{"steps": {"action": np.arange(50)}}] * 4)
    assert [shuffle_of(bale.open(name).windows("steps", {"action": [0]})) for name in ("x.bale", "small.bale")] == [
        "blocks"
    ] * 2


@pytest.mark.parametrize("layout", [dict, list])
def test_damage_is_found_by_the_scan_and_by_later_reads(layout, monkeypatch):
    write_episodes(layout)
    with open("x.bale", "rb") as file:
        data = bytearray(file.read())
    place = data.index(stored_episode(3, 17)["steps"]["observation"]["pixels"][5].tobytes())
    windows, read = bale.open("x.bale").windows("steps", {"observation/pixels": [0]}), LocalFile.read_extents

    def decayed(file, extents):
        found = read(file, extents)
        found[np.concatenate([np.arange(*own) for own in extents]) == place] ^= 1
        return found

    with monkeypatch.context() as patch:
        patch.setattr(LocalFile, "read_extents", decayed)
        windows.take([0, 35, 37])
        with pytest.raises(bale.CorruptError, match=r"x\.bale, record 3 .*checksum"):
            windows.take([0, 36, 50])

    data[place] ^= 1
    with open("damaged.bale", "wb") as file:
        file.write(data)
    with pytest.raises(bale.CorruptError, match=r"record 3 .*checksum"):
        bale.open("damaged.bale").windows("steps", {"action": [0]})


def test_a_large_episode_that_does_not_fit_is_named():
    good = stored_episode(0, 20)
    for cause, change in {"another number of steps": np.zeros(3), "no value for each step": 1}.items():
        bale.write("x.bale", [good, good | {"steps": good["steps"] | {"reward": change}}], overwrite=True)
        with pytest.raises(bale.SchemaError, match=f"record 1.*steps/reward: the field has {cause}"):
            bale.open("x.bale").windows("steps", STORED_OFFSETS)


RELEASED_SHUFFLES = {
    "loader": lambda windows, **old: bale.Loader(windows, 4, shuffle=True, **old),
    "shuffle": lambda windows, **old: bale.Loader(windows.shuffle(seed=2, **old), 4),
    "mix": lambda windows, **old: bale.Loader(bale.mix([windows, windows[5:]], [1, 1], seed=2, **old), 4),
}


@pytest.mark.parametrize("shuffle", RELEASED_SHUFFLES)
def test_a_released_checkpoint_keeps_its_shuffle_of_blocks(shuffle):
    write_episodes(shard_size=1)
    episodes, make = bale.open("x.bale"), RELEASED_SHUFFLES[shuffle]
    old = make(episodes.map(dict).windows("steps", {"reward": [0]}), blocks=True)
    batches = iter(old)
    next(batches)
    resumed = make(episodes.windows("steps", {"reward": [0]}))
    resumed.load_state_dict(old.state_dict() | {"version": 1})
    assert_same(list(resumed), list(batches))


def test_arrays_of_every_layout_and_changing_shapes_give_the_same_windows():
    def episode(side):
        grid = np.arange(6 * side * 3).reshape(6, side, 3)
        steps = {"flat/name": grid.astype("M8[s]"), "flags": grid % 2 == 0, "swapped": list(grid.astype(">i4"))}
        steps["ragged"] = [np.ones((at // 3, 2)) for at in range(6)]
        steps["nested"] = [{"points": points} for points in steps["ragged"]]
        return {"steps": steps | {"columns": grid.astype("f4").T.copy().T}, "bulk": bytes(300_000)}

    bale.write("x.bale", map(episode, [2, 2, 50]))
    episodes = bale.open("x.bale")
    for name in ("flat/name", "flat", "flags", "swapped", "columns", "ragged", "nested"):
        by_step, whole = (ds.windows("steps", {name: [0, 1]}) for ds in (episodes, episodes.map(dict)))
        assert shuffle_of(by_step) == ("blocks" if name in ("flat", "columns") else "global")
        assert_same([by_step[at] for at in range(18)], [whole[at] for at in range(18)])
        assert_same(by_step.take([17, 0, 7]), whole.take([17, 0, 7]))
