"""A label has one meaning, however sources are joined or copied."""

import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from media_samples import picture_file
from support import run_bale

import bale

FIRST, SECOND, MERGED = ["dog", "cat"], ["fox", "dog"], ["dog", "cat", "fox"]


def labelled(name, classes):
    records = [
        {"label": label, "name": own, "box": {"kinds": np.array([label, -1])}} for label, own in enumerate(classes)
    ]
    bale.write(name, records, metadata={"classes": {"label": classes, "box/kinds": classes}})
    return name


def converted(sources):
    bale.convert(sources, "all.parquet", check=True)
    return bale.open("all.parquet")


JOINS = {
    "open": bale.open,
    "convert": converted,
    "concat": lambda names: bale.concat(map(bale.open, names)),
    "mix": lambda names: bale.mix(map(bale.open, names), [1, 1]),
}


@pytest.mark.parametrize("suffix", ["bale", "parquet"])
@pytest.mark.parametrize("join", JOINS)
def test_joined_sources_get_one_list_and_remapped_labels(join, suffix):
    joined = JOINS[join]([labelled(f"a.{suffix}", FIRST), labelled(f"b.{suffix}", SECOND)])
    assert joined.metadata["classes"] == {"label": MERGED, "box/kinds": MERGED}
    for record in [*joined, joined[3]]:
        assert (MERGED[record["label"]], record["box"]["kinds"].tolist()) == (record["name"], [record["label"], -1])
    for batch in [*joined.batches(3), *bale.Loader(joined.shuffle(), 4)]:
        assert [MERGED[label] for label in batch["label"]] == batch["name"]
        assert batch["box"]["kinds"][:, 0].tolist() == batch["label"].tolist()


@pytest.mark.parametrize("options", [{}, {"layout": "imagenet"}])
def test_folders_of_images_are_merged_too(options):
    for folder in ("a/cat", "a/dog", "b/dog", "b/fox"):
        Path(folder).mkdir(parents=True)
        Path(folder, "1.png").write_bytes(picture_file("png"))
    field = "image/class/label" if options else "label"
    assert [record[field] for record in bale.open(["a", "b"], **options)] == [0, 1, 1, 2]


def test_retiring_a_source_of_a_mix_keeps_the_labels():
    sources = [bale.open(labelled("a.bale", FIRST)), bale.open(labelled("b.bale", SECOND))]
    assert {record["name"]: record["label"] for record in bale.mix(sources, [0, 1])} == {"fox": 2, "dog": 0}


def test_mapped_sources_with_different_lists_are_refused_until_they_declare_one():
    first, second = bale.open(labelled("a.bale", FIRST)), bale.open(labelled("b.bale", SECOND))
    mapped = second.map(lambda record: {"label": MERGED.index(record["name"])})
    with pytest.raises(ValueError, match="Join the datasets first"):
        bale.concat([first, mapped])
    mapped.metadata["classes"] = {"label": MERGED}
    assert [record["label"] for record in bale.concat([first, mapped])] == [0, 1, 2, 0]
    assert second.metadata["classes"]["label"] == SECOND


def test_a_label_without_a_name_is_an_error():
    bale.write("b.bale", [{"label": 7}], metadata={"classes": {"label": SECOND}})
    with pytest.raises(bale.SchemaError, match=r"b\.bale, record 0.*label 7 has no name"):
        list(bale.open([labelled("a.bale", FIRST), "b.bale"]))


def test_write_and_build_keep_class_names_and_appending_other_ones_is_refused():
    source = bale.open(labelled("a.bale", FIRST))
    bale.write("written.parquet", source)
    bale.build("built.bale", dict, source, workers=1)
    for name in ("written.parquet", "built.bale"):
        assert bale.open(name).metadata["classes"]["label"] == FIRST
    bale.write("built.bale", source, append=True)
    with pytest.raises(ValueError, match="other class names"):
        bale.write("built.bale", bale.open(labelled("b.bale", SECOND)), append=True)


@pytest.mark.parametrize(
    "copy",
    [
        bale.write,
        lambda dest, source: bale.write(dest, source.map(dict)),
        lambda dest, source: bale.convert(bale.concat([source.map(dict), source])[:1], dest),
        lambda dest, source: bale.build(dest, dict, source, workers=1),
    ],
)
def test_a_copy_keeps_time_zones(copy):
    moment, zoned = datetime.datetime(2024, 5, 1, 3, tzinfo=datetime.UTC), pa.timestamp("us", "Asia/Tokyo")
    pq.write_table(pa.table({"at": pa.array([moment], zoned), "n": pa.array([1], pa.int8())}), "a.parquet")
    for name in ("b.jsonl", "b.parquet"):
        copy(name, bale.open("a.parquet"))
    assert datetime.datetime.fromisoformat(bale.open("b.jsonl")[0]["at"]) == moment
    assert pq.read_schema("b.parquet").field("at").type == zoned


def test_diff_compares_class_names():
    for name, classes in (("a.bale", ["no", "yes"]), ("b.parquet", ["yes", "no"])):
        bale.write(name, [{"label": 0}], metadata={"classes": {"label": classes}})
    assert bale.diff("a.bale", "b.parquet").changed_classes == {"label": (["no", "yes"], ["yes", "no"])}
    assert "class names differ in 1 field" in run_bale("diff", "a.bale", "b.parquet", status=1).stdout
    for name in ("c.jsonl", "c.bale"):
        bale.write(name, [{"label": 0}])
    assert bale.diff("a.bale", "c.jsonl").same
    assert not bale.diff("a.bale", "c.bale").same
