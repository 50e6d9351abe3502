"""Makes tests/golden/docarray with docarray: scripts/peer docarray interop/docarray/make_golden.py"""

import sys
from pathlib import Path

import peer

TESTS = Path(__file__).absolute().parents[2] / "tests"
sys.path.append(str(TESTS))


def main():
    from docarray_samples import V1, V2

    folder = TESTS / "golden" / "docarray"
    folder.mkdir(exist_ok=True)
    names = [*peer.PROTOCOLS, "protobuf.gzip", "pickle-array.lz4"]
    peer.run(1, [("save_v1", folder / f"v1.{name}", V1) for name in names])
    peer.run(2, [("save_v2", folder / f"v2.{name}", V2) for name in [*names, "json-array"]])


if __name__ == "__main__":
    main()
