"""Makes tests/golden/litdata with litdata: scripts/peer litdata interop/litdata/make_golden.py"""

import shutil
import sys
from pathlib import Path

import peer

TESTS = Path(__file__).absolute().parents[2] / "tests"
sys.path.append(str(TESTS))


def main():
    from litdata_samples import plain_samples, rows

    folder, zstd = TESTS / "golden" / "litdata", {"chunk_size": 300, "compression": "zstd"}
    shutil.rmtree(folder, ignore_errors=True)
    peer.run(
        "0.2.64",
        [
            ("write", folder / "classic", plain_samples(), {"chunk_size": 4}),
            ("write", folder / "zstd", plain_samples(), zstd),
        ],
    )
    packed = [
        ("write", folder / level, plain_samples(), {**zstd, "compression_level": level})
        for level in ("batch", "sample")
    ]
    peer.run("0.2.76", [*packed, ("write", folder / "json", rows()[:9], {"chunk_size": 9})])
    peer.run("0.2.76 with pyarrow", [("write", folder / "arrow", rows(), zstd)])


if __name__ == "__main__":
    main()
