"""Real docarray loads what bale writes, and the reverse, for every protocol and compression."""

import numpy as np
import peer
import pytest
import scipy.sparse
import torch
from docarray import Document, DocumentArray
from docarray.proto.docarray_pb2 import DocumentArrayProto, DocumentProto
from docarray_samples import V1, V2
from support import assert_same

import bale

RECORDS = {1: V1, 2: V2}


def names(protocols):
    return [f"docs.{protocol}{codec}" for protocol in protocols for codec in peer.CODECS]


@pytest.mark.parametrize("version", RECORDS)
def test_docarray_loads_what_bale_writes(tmp_path, version):
    files = [*names(peer.PROTOCOLS if version == 1 else ["protobuf", "protobuf-array"]), "default.bin"]
    for name in files:
        bale.write(tmp_path / name, iter(RECORDS[version]), format="docarray", version=version)
    found = peer.run(version, [(f"load_v{version}", tmp_path / name) for name in files])
    assert_same(dict(zip(files, found, strict=True)), dict.fromkeys(files, RECORDS[version]))


@pytest.mark.parametrize("version", RECORDS)
def test_bale_reads_what_docarray_writes(tmp_path, version):
    files = names(peer.PROTOCOLS)
    peer.run(version, [(f"save_v{version}", tmp_path / name, RECORDS[version]) for name in files])
    for name in files:
        assert_same(list(bale.open((tmp_path / name).rename(tmp_path / "unnamed"))), RECORDS[version])


def test_json_arrays(tmp_path):
    files = names(["json-array"])
    peer.run(2, [("save_v2", tmp_path / name, V2) for name in files])
    assert [bale.open(tmp_path / name)[0]["vector"] for name in files] == [[1.0, 1.0]] * 6


@pytest.mark.parametrize("protocol", peer.PROTOCOLS)
def test_sparse_and_torch_arrays_as_base64(protocol):
    dense = np.float32([[0, 1], [2, 0]])
    sparse = [make(dense) for make in (scipy.sparse.csr_matrix, scipy.sparse.csc_matrix, scipy.sparse.bsr_matrix)]
    documents = DocumentArray(
        [Document(tensor=torch.ones(2), embedding=value) for value in [*sparse, torch.tensor(dense).to_sparse()]]
    )
    records = bale.docarray.from_base64(documents.to_base64(protocol, "lz4"), arrays="stored")
    assert_same([record["embedding"].to_dense() for record in records], [dense] * 4)
    for document in DocumentArray.from_base64(bale.docarray.to_base64(records, protocol, "lz4"), protocol, "lz4"):
        assert_same([document.tensor, document.embedding.toarray()], [torch.ones(2), dense])


def test_docarrays_protobuf_classes():
    documents = DocumentArray.from_protobuf(bale.docarray.to_protobuf(V1, DocumentArrayProto))
    assert_same(bale.docarray.from_protobuf(documents.to_protobuf()), V1)
    assert_same(bale.docarray.from_protobuf(documents[1].to_protobuf()), V1[1])
    assert Document.from_protobuf(bale.docarray.to_protobuf(V1[0], DocumentProto, "list")).embedding == [1.0, 2.0]
    assert_same(peer.run(2, [("convert_v2_protobuf", V2)]), [V2])


@pytest.mark.parametrize("protocol", peer.PROTOCOLS)
@pytest.mark.parametrize("compress", [None, "gzip"])
def test_the_same_calls_work_on_both(tmp_path, protocol, compress):
    documents, ours = DocumentArray(list(map(peer.document_v1, V1))), bale.docarray
    named = {"protocol": protocol, "compress": compress}
    for arguments, keywords in [((protocol, compress), {}), ((), named), ((protocol,), {"compress": compress})]:
        for write, read in [("to_bytes", "from_bytes"), ("to_base64", "from_base64")]:
            data = getattr(documents, write)(*arguments, **keywords)
            assert_same(getattr(ours, read)(data, *arguments, **keywords, _show_progress=False), V1)
            data = getattr(ours, write)(V1, *arguments, **keywords, _show_progress=False)
            assert_same(list(map(peer.record_v1, getattr(DocumentArray, read)(data, *arguments, **keywords))), V1)
        for path in (str(tmp_path / "docs.bin"), tmp_path / "docs.protobuf.lz4"):
            documents.save_binary(str(path), *arguments, **keywords)
            assert_same(ours.load_binary(path, *arguments, **keywords), V1)
            with open(path, "rb") as file:
                assert_same(next(ours.load_binary(file, *arguments, **keywords, streaming=True)), V1[0])
            ours.save_binary(V1, path, *arguments, **keywords)
            assert_same(list(map(peer.record_v1, DocumentArray.load_binary(str(path), *arguments, **keywords))), V1)
