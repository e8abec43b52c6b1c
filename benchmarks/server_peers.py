"""The servers that servers.py sets beside the example, with its model and its preprocessing.

Each runs a call on each core with one of torch's threads, as the example does.
"""

import argparse
import asyncio
import concurrent.futures
import gc
import io
import math
import os
import time
from typing import Annotated

import litserve
import timm
import torch
import uvicorn
from fastapi import Body, FastAPI, HTTPException, Request
from PIL import Image, ImageOps

MODEL, CORES = os.environ["MODEL"], int(os.environ["WORKERS"])


class Classifier:
    def __init__(self):
        torch.set_num_threads(1)
        self.network = timm.create_model(MODEL, pretrained=True).eval()
        config = timm.data.resolve_model_data_config(self.network)
        self.transform = timm.data.create_transform(**config)
        gc.freeze()

    def prepare(self, data):
        image = Image.open(io.BytesIO(data))
        ImageOps.exif_transpose(image, in_place=True)
        return self.transform(image.convert("RGB"))

    @torch.inference_mode()
    def predict(self, images):
        scores, classes = self.network(images).softmax(dim=1).max(dim=1)
        rows = zip(classes.tolist(), scores.tolist(), strict=True)
        return [{"class": number, "score": score} for number, score in rows]


def run_fastapi(port):
    classifier, threads, app = Classifier(), concurrent.futures.ThreadPoolExecutor(CORES), FastAPI()

    def work(data, start_by):
        if time.monotonic() > start_by:
            raise HTTPException(504, "queued for too long")
        return classifier.predict(classifier.prepare(data)[None])[0]

    @app.post("/classify")
    async def classify(request: Request, max_queued: float = math.inf):
        job = threads.submit(work, await request.body(), time.monotonic() + max_queued)
        return await asyncio.wrap_future(job)

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


class ClassifierApi(litserve.LitAPI):
    def setup(self, device):
        self.classifier = Classifier()

    # The bare body, which costs it less than a form or base64.
    def decode_request(self, request: Annotated[bytes, Body()]):
        return self.classifier.prepare(request)

    def predict(self, x):
        if self.max_batch_size == 1:
            return self.classifier.predict(x[None])[0]
        return self.classifier.predict(x)


def run_litserve(port, batch_size, max_queued):
    api = ClassifierApi(max_batch_size=batch_size, batch_timeout=0.005, api_path="/classify")
    # Its docs advise a worker for each core, and `fast_queue` only above 100 requests/s.
    server = litserve.LitServer(api, "cpu", workers_per_device=CORES, timeout=max_queued)
    server.run("127.0.0.1", port, 1, log_level="critical", generate_client_file=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("server", choices=["fastapi", "litserve"])
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--max-queued", type=float)
    args = parser.parse_args()
    if args.server == "fastapi":
        run_fastapi(args.port)
    else:
        run_litserve(args.port, args.batch_size, args.max_queued)
