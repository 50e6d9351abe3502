"""Reading LeRobot datasets. lerobot wrote the golden files, from `lerobot_samples`."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lerobot_samples import LENGTHS, TOP, WRIST, episodes, number_in, rlds_episodes, task_of
from servers import Hub, serving
from support import GOLDEN, assert_same, run_bale

import bale

VERSIONS = ["v2.1-video", "v3.0-video", "v3.0-image"]
DATA = "robot/data/chunk-000/file-000.parquet"
EPISODES = "robot/meta/episodes/chunk-000/file-000.parquet"


def copy_of(name, **info):
    shutil.copytree(GOLDEN / "lerobot" / name, "robot")
    path = Path("robot/meta/info.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | info))
    return "robot"


def replace_column(path, name, change):
    table = pq.read_table(path)
    pq.write_table(table.set_column(table.column_names.index(name), name, change(table[name])), path)


def check(dataset):
    assert [episode["episode_index"] for episode in dataset] == [0, 1, 2]
    for episode, expected in zip(dataset, episodes(), strict=True):
        steps = episode["steps"]
        for name in ("action", "observation.pose"):
            assert_same(steps[name], np.stack([step[name] for step in expected]))
        assert_same(steps["action.gripper"], np.concatenate([step["action.gripper"] for step in expected]))
        for name in ("note", "task"):
            assert steps[name] == [step[name] for step in expected]
        for camera in (TOP, WRIST):
            assert [number_in(image.decode()) for image in steps[camera]] == [
                number_in(own[camera]) for own in expected
            ]


@pytest.mark.parametrize("name", VERSIONS)
def test_an_episode_is_a_record(name):
    dataset = bale.open(GOLDEN / "lerobot" / name)
    check(dataset)
    check([dataset[number] for number in range(3)])
    check(pickle.loads(pickle.dumps(dataset)))
    assert (dataset.metadata["fps"], dataset.metadata["robot_type"]) == (10, "toy")
    assert dataset.metadata["features"]["action"]["names"] == ["x", "y"]
    assert bale.verify(GOLDEN / "lerobot" / name).ok


def test_version_2_0_differs_only_in_its_statistics():
    check(bale.open(copy_of("v2.1-video", codebase_version="v2.0")))


@pytest.mark.parametrize("memory", ["512MB", 0])
@pytest.mark.parametrize("name", VERSIONS)
def test_shuffled_windows_have_the_right_steps(name, memory):
    offsets = {TOP: [-1, 0], "action": range(3), "action.gripper": [0], "task": [0], "note": [0]}
    windows = bale.open(GOLDEN / "lerobot" / name, memory=memory).windows("steps", offsets, keep=["episode_index"])
    [batch] = bale.Loader(windows, 18, shuffle=True)
    numbers = batch["action"][:, 0, 0].astype(int)
    episode = np.repeat(range(3), LENGTHS)[numbers]
    assert sorted(numbers) == list(range(18)) != list(numbers)
    assert_same(batch["episode_index"], episode)
    assert_same(batch["action.gripper"], numbers[:, None] % 2)
    assert batch["task"] == [[task_of(number)] for number in numbers]
    assert batch["note"] == [[f"step {number}"] for number in numbers]
    shown = [list(map(number_in, window)) for window in bale.decode_images(batch[TOP], (64, 64))]
    assert shown == [[number - (number not in (0, 6, 9)), number] for number in numbers]


def test_windows_read_no_whole_episode(monkeypatch):
    monkeypatch.setattr("bale.formats.lerobot.shard.EpisodeShard._read_rows", None)
    windows = bale.open(GOLDEN / "lerobot/v3.0-video").windows("steps", {TOP: [0]})
    assert number_in(pickle.loads(pickle.dumps(windows))[13][TOP][0].decode()) == 13


def test_a_file_with_one_row_group_and_lists_of_doubles():
    copy_of("v3.0-video")
    replace_column(DATA, "action", lambda column: pa.array(column.to_pylist(), pa.list_(pa.float64())))
    replace_column(DATA, "action.gripper", lambda column: pa.array([[value] for value in column.to_pylist()]))
    check(bale.open("robot"))


def test_fields_choose_features_and_spare_the_videos():
    shutil.rmtree(Path(copy_of("v3.0-video"), "videos"))
    record = bale.open("robot", fields=["steps/action.gripper", "steps/task"])[1]
    assert_same(record, {"steps": {"action.gripper": np.array([0, 1, 0]), "task": [task_of(6)] * 3}})
    assert bale.open("robot", fields=["episode_index"])[2] == {"episode_index": 2}


def test_splits_are_ranges_of_episodes():
    copy_of("v3.0-video", splits={"train": "0:2", "test": "2:3"})
    with pytest.raises(ValueError, match="has the splits train, test"):
        bale.open("robot")
    assert [len(bale.open("robot", split=split)) for split in ("train", "test", "all")] == [2, 1, 3]
    assert number_in(bale.open("robot", split="test")[0]["steps"][TOP][0].decode()) == 9


def test_the_range_of_an_only_split_may_be_out_of_date():
    assert len(bale.open(copy_of("v3.0-video", splits={"train": "0:1"}), split="train")) == 3


def test_a_dataset_is_found_in_a_folder():
    shutil.copytree(GOLDEN / "lerobot/v2.1-video", "download/robot")
    check(bale.open("download"))


@pytest.mark.parametrize("name", ["v2.1-video", "v3.0-video"])
def test_a_hub_repository_opens_despite_its_card(name):
    card = "---\nconfigs:\n- config_name: default\n  data_files: data/*/*.parquet\n---\n"
    Path(copy_of(name), "README.md").write_text(card)
    hub = Hub("secret")
    hub.commit("robot")
    with serving(hub) as server:
        access = {"endpoint": server.url, "token": "secret"}
        dataset = bale.open("hf://datasets/owner/name", split="train", storage_options=access)
        check(dataset)
        window = pickle.loads(pickle.dumps(dataset.windows("steps", {WRIST: [0], "action": [0]})))[7]
        assert (number_in(window[WRIST][0].decode()), window["action"][0, 0]) == (107, 7)


def test_a_missing_video_names_its_episode():
    Path(copy_of("v2.1-video"), f"videos/chunk-000/{WRIST}/episode_000001.mp4").unlink()
    with pytest.raises(bale.CorruptError, match=f"episode 1, camera {WRIST}, is missing"):
        list(bale.open("robot"))
    with pytest.warns(bale.DamageWarning, match="episode 1"):
        windows = bale.open("robot", on_damage="skip").windows("steps", {TOP: [0], "action": [0]})
    assert (len(windows), number_in(windows[6][TOP][0].decode())) == (15, 9)
    assert bale.repair("robot", "saved").records == 2
    assert number_in(bale.open("saved")[1]["steps"][WRIST][0].decode()) == 109


def test_a_frame_outside_the_tolerance_names_its_episode():
    copy_of("v3.0-video")
    replace_column(EPISODES, f"videos/{TOP}/from_timestamp", lambda column: pa.array(column.to_numpy() + [0, 0.002, 0]))  # noqa: RUF005
    with pytest.raises(bale.CorruptError, match=r"episode 1, .*no frame within 0\.0001"):
        bale.open("robot")[1]["steps"][TOP][0].decode()
    assert [damage.record for damage in bale.verify("robot").damage] == [1]
    check(bale.open("robot", frame_tolerance=0.005))


def test_a_missing_or_cut_data_file_loses_only_its_episode():
    Path(copy_of("v2.1-video"), "data/chunk-000/episode_000000.parquet").unlink()
    cut = Path("robot/data/chunk-000/episode_000002.parquet")
    cut.write_bytes(cut.read_bytes()[:-20])
    with pytest.raises(bale.CorruptError, match="data file of episode 0 is missing"):
        bale.open("robot")
    report = bale.verify("robot")
    assert (report.records, [damage.lost for damage in report.damage]) == (1, [1, 1])


def test_a_wrong_length_is_damage():
    copy_of("v3.0-video")
    replace_column(EPISODES, "length", lambda _: pa.array([6, 4, 9]))
    dataset = bale.open("robot")
    for read in (lambda: dataset[1], lambda: dataset.windows("steps", {"action": [0]})[7]):
        with pytest.raises(bale.CorruptError, match="4 steps that episode 1"):
            read()
    assert dataset[2]["steps"]["note"][0] == "step 9"


@pytest.mark.parametrize("name", ["info.json", "tasks.parquet", "episodes/chunk-000/file-000.parquet"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_damaged_metadata_is_an_error(name, is_cut):
    path = Path(copy_of("v3.0-video"), "meta", name)
    path.write_bytes(path.read_bytes()[:100]) if is_cut else path.unlink()
    with pytest.raises(bale.CorruptError):
        bale.open("robot")


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"codebase_version": "v1.6"}, "but not 'v1.6'"),
        ({"data_path": "../{file_index}.parquet"}, "leaves the folder"),
        ({"video_path": "/{video_key}.mp4"}, "leaves the folder"),
        ({"video_path": "{video_key.__class__}"}, "only fields are"),
        ({"data_path": "{file_index:0999999999d}"}, "only fields are"),
        ({"data_path": "{0}"}, "only fields are"),
        ({"video_path": None}, "video_path must be a path"),
    ],
)
def test_unusable_descriptions_are_refused(info, message):
    with pytest.raises(bale.FormatError, match=message):
        list(bale.open(copy_of("v3.0-video", **info)))


def test_a_link_cannot_leave_the_dataset():
    Path(copy_of("v3.0-video"), "videos").rename("elsewhere")
    Path("robot/videos").symlink_to("../elsewhere")
    with pytest.raises(bale.FormatError, match="by a link"):
        list(bale.open("robot"))


def test_rlds_and_lerobot_mix_in_one_loader():
    bale.write("rlds.bale", rlds_episodes())
    sources = [
        bale.open("rlds.bale").windows("steps", {"action": range(2)}),
        bale.open(GOLDEN / "lerobot/v3.0-video").windows("steps", {"action": range(2)}),
    ]
    [batch] = bale.Loader(bale.concat(sources), 36, shuffle=True)
    assert sorted(batch["action"][:, 0, 0]) == sorted([*range(18)] * 2)


def test_the_commands_describe_a_dataset():
    assert "lerobot" in run_bale("info", GOLDEN / "lerobot/v3.0-video", "--frame-tolerance", "0.001").stdout
    assert TOP in repr(bale.stats(GOLDEN / "lerobot/v3.0-video"))
