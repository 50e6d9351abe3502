"""A Ray Serve deployment that takes and returns arrays. Run it with `serve run examples.serve:app`, then `ask`."""

import urllib.request
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from ray import serve

import bale
from bale.integrations.ray import MEDIA_TYPE, decode_request, encode_response


def make_api() -> FastAPI:
    api = FastAPI()

    @api.post("/")
    async def normalize(request: Request) -> Response:
        vectors = (await decode_request(request))["vectors"]
        return encode_response({"vectors": vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)})

    return api


@serve.deployment(ray_actor_options={"num_cpus": 0})
@serve.ingress(make_api)
class Normalizer:
    pass


app = Normalizer.bind()


def ask(value: Any, url: str = "http://127.0.0.1:8000") -> Any:
    request = urllib.request.Request(url, bale.dumps(value), {"Content-Type": MEDIA_TYPE})
    with urllib.request.urlopen(request) as response:
        return bale.loads(response.read())
