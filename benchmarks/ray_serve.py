"""Torch tensors to a Ray Serve deployment and back, with and without `wrap`."""

from functools import partial
from typing import Any

import ray
import torch
from ray import serve

from bale.integrations.ray import wrap
from benchmarks import workloads
from benchmarks.harness import Results, race


@serve.deployment(ray_actor_options={"num_cpus": 0}, logging_config={"log_level": "ERROR"})
class Echo:
    async def __call__(self, value: Any, wraps: bool) -> Any:
        return wrap(value) if wraps else value


def call(handle: Any, value: Any, wraps: bool) -> None:
    for _ in range(20):
        handle.remote(wrap(value) if wraps else value, wraps).result()


def measure(peer: str) -> None:
    ray.init(_node_ip_address="127.0.0.1", include_dashboard=False, logging_level="error")
    serve.start(proxy_location="Disabled")
    handle = serve.run(Echo.bind(), route_prefix=None)
    results = Results()
    for name in ("embed", "batch"):
        message = workloads.messages()[name]
        value = {key: torch.from_numpy(item) if hasattr(item, "dtype") else item for key, item in message.items()}
        times = race({"bale": partial(call, handle, value, True), peer: partial(call, handle, value, False)})
        results.ratio("Ray Serve, 20 calls with tensors", name, times, peer)
    serve.shutdown()


if __name__ == "__main__":
    measure("Ray")
