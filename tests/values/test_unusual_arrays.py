"""Writing and reading unusual arrays: object and structured dtypes, memory maps, and huge empty shapes."""

import numpy as np
import pytest
from media_samples import PIXELS, picture_file
from support import assert_same

import bale

ARRAYS = {
    "objects": np.array([["a", None], [1, 2.5]], object),
    "records": np.ones(2, [("a", "i4"), ("b", "f4")]),
    "one record": np.ones(2, [("a", "i4")])[0],
    "long": np.ones(2, np.longdouble),
}


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("name", ["x.bale", "x.litdata", "x.parquet", "x.pickle"])
@pytest.mark.filterwarnings("ignore:no one Arrow type")
def test_any_array_round_trips_if_writer_and_reader_allow_pickle(name, kind):
    array = ARRAYS[kind]
    with pytest.raises(bale.SchemaError, match="allow_pickle=True"):
        bale.write(name, [{"tags": {"a": array}}])
    bale.write(name, [{"tags": {"a": array}}], allow_pickle=True)
    restored = bale.open(name, allow_pickle=True)[0]["tags"]["a"]
    assert (restored.dtype, restored.tolist()) == (array.dtype, array.tolist())
    with pytest.raises(bale.UnsafeError, match="allow_pickle=True"):
        bale.open(name)[0]


@pytest.mark.parametrize("name", ["x.bale", "x.litdata", "x.parquet", "x.protobuf", "x.pickle"])
def test_a_memory_map_is_stored_as_an_array(name):
    mapped = np.memmap("tokens", np.uint16, "w+", shape=(2, 3))
    bale.write(name, [{"tensor": mapped}])
    assert_same([bale.open(name)[0]["tensor"], bale.collate(mapped)], [np.zeros((2, 3), np.uint16)] * 2)
    assert bale.write("tokens.litdata", mapped, tokens=True) == 2


EMPTY = np.zeros((2**40, 0))


@pytest.mark.parametrize("name", ["x.bale", "x.litdata", "x.parquet", "x.pickle"])
@pytest.mark.filterwarnings("ignore:no one Arrow type")
def test_a_huge_empty_shape_is_stored(name):
    bale.write(name, [{"tensor": EMPTY}])
    assert next(bale.open(name).batches(1))["tensor"].shape == (1, *EMPTY.shape)


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("x.jsonl", {"a": EMPTY}),
        ("x.protobuf", {"tensor": EMPTY}),
        ("x.tfrecord", {"context": {}, "feature_lists": {"a": EMPTY}}),
        ("x.dam", {"data_set_id": 1, "entries": EMPTY}),
    ],
)
def test_a_huge_empty_shape_is_rejected_by_formats_that_write_each_row(name, record):
    with pytest.raises(bale.BaleError, match=r"shape \(1099511627776, 0\)"):
        bale.write(name, [record])


def test_the_jpeg_serializer_converts_other_images_and_keeps_a_jpeg_unchanged():
    serialize, jpeg = bale.litdata.JPEGSerializer().serialize, bale.Image(picture_file("jpeg"))
    png = bale.Image(picture_file("png", "RGBA"))
    for image in (png, png.to_pil()):
        assert bale.Image(serialize(image)[0]).decode().shape == PIXELS.shape
        assert bale.Image(serialize(image)[0]).format == "jpeg"
    assert serialize(jpeg) == (jpeg.data, None)
