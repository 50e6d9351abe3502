"""Makes tests/golden/lerobot with lerobot: scripts/peer lerobot interop/lerobot/make_golden.py"""

import shutil

import peer


def main():
    folder = peer.ROOT / "tests" / "golden" / "lerobot"
    shutil.rmtree(folder, ignore_errors=True)
    peer.run("v3.0", [("write", folder / f"v3.0-{cameras}", cameras) for cameras in ("video", "image")])
    peer.run("v2.1", [("write", folder / "v2.1-video", "video")])
    for leftovers in folder.glob("*/images"):
        shutil.rmtree(leftovers)


if __name__ == "__main__":
    main()
