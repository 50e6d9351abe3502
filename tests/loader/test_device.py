"""`Loader(device=)`. torch's "meta" device stands in for a GPU where there is none."""

from collections import UserDict

import numpy as np
import pytest
import torch

import bale

DEVICES = ["meta", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture
def dataset():
    bale.write("a.bale", ({"id": n, "tokens": np.arange(n), "name": str(n)} for n in range(20)))
    return bale.open("a.bale")


@pytest.mark.parametrize("device", DEVICES)
def test_every_tensor_of_a_batch_is_on_the_device(dataset, device):
    def nest(batch, rng):
        return UserDict(batch), [(batch["id"],)]

    for batch, [(ids,)] in bale.Loader(dataset, 8, batch_transform=nest, device=device):
        tensors = [batch["id"], batch["tokens"].values, batch["tokens"].offsets, ids]
        assert {tensor.device.type for tensor in tensors} == {device}
        assert (type(batch), type(batch["name"][0])) == (UserDict, str)


@pytest.mark.parametrize("device", ["cpu", *DEVICES[1:]])
def test_values_and_states_are_those_without_a_device(dataset, device):
    plain, moved = (bale.Loader(dataset, 3, shuffle=True, device=own) for own in (None, device))
    for expected, batch in zip(plain, moved, strict=True):
        assert batch["tokens"].values.tolist() == expected["tokens"].values.tolist()
        assert moved.state_dict() == plain.state_dict()


def test_a_device_that_is_not_there_is_an_error_at_once(dataset):
    with pytest.raises(ValueError, match="cuda:99 is not available"):
        bale.Loader(dataset, 3, device="cuda:99")
    with pytest.raises(ValueError, match="device must name"):
        bale.Loader(dataset, 3, device="gpu")
