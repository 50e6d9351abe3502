"""Makes tests/golden/dam with NVFlare: scripts/peer nvflare interop/nvflare/make_golden.py"""

from pathlib import Path

from nvflare.app_opt.xgboost.histogram_based_v2.sec.dam import DamEncoder

encoder = DamEncoder(7)
encoder.add_int_array([1, -2, 2**62])
encoder.add_float_array([0.5, -0.0])
encoder.add_int_array([])
folder = Path(__file__).parents[2] / "tests" / "golden" / "dam"
folder.mkdir(exist_ok=True)
(folder / "basic.dam").write_bytes(encoder.finish())
