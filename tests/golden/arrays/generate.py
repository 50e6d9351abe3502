"""Writes the files in this folder with NumPy and safetensors."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

folder, x = Path(__file__).parent, np.arange(6).reshape(3, 2)
np.save(folder / "fortran.npy", np.asfortranarray(x, ">f4"))
np.savez(folder / "stored.npz", x=x, text=["a", "é", ""])
np.savez_compressed(folder / "deflated.npz", x=x, pairs=np.zeros(3, [("t", "M8[s]"), ("v", "f2", 2)]))
save_file({"x": x.astype("f2"), "ok": np.ones(3, bool)}, folder / "rows.safetensors", {"note": "three rows"})
