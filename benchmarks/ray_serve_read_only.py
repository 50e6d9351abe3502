"""The Ray Serve benchmark, with Ray set to share tensors read-only instead of copying them."""

import os

if __name__ == "__main__":
    os.environ["RAY_ENABLE_ZERO_COPY_TORCH_TENSORS"] = "1"  # Ray reads this when it is imported.
    from benchmarks.ray_serve import measure

    measure("Ray's read-only tensors")
