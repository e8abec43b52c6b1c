"""An image service: uploads are decoded in a pool and reach the model in batches.

    pip install . fastapi uvicorn
    uvicorn --app-dir examples service:app
    curl --data-binary @photo.jpg http://127.0.0.1:8000/classify

WORKERS sets the size of the pool.
"""

import asyncio
import contextlib
import gc
import os

from fastapi import FastAPI, HTTPException, Request
from starlette.requests import ClientDisconnect

import asyncreader as ar
from asyncreader import ops

COLOURS = ("red", "green", "blue")
MAX_UPLOAD_BYTES = 10_000_000
TRANSFORMS = [ops.Decode(max_pixels=25_000_000), ops.Resize(224), ops.ToCHW()]


def model(batch):
    """Stands in for a network: names each image's strongest colour. Runs on its own thread."""
    means = batch["image"][:, :, ::8, ::8].mean(axis=(2, 3))
    return {"colour": [COLOURS[n] for n in means.argmax(axis=1)], "mean_rgb": means.tolist()}


@contextlib.asynccontextmanager
async def lifespan(app):
    workers = int(os.environ["WORKERS"]) if "WORKERS" in os.environ else None
    async with (
        ar.Pool(workers) as pool,
        ar.Batcher(
            model,
            TRANSFORMS,
            batch_size=16,
            max_pending=256,
            when_full="refuse",
            sample_timeout=10,
            pool=pool,
        ) as batcher,
    ):
        gc.freeze()  # Or each full collection stalls the loop to walk all that was imported.
        yield {"batcher": batcher}


app = FastAPI(lifespan=lifespan)


@app.get("/health")
async def health():
    return {"ok": True}


@app.post("/classify")
async def classify(request: Request):
    try:
        record = {"data": await read_upload(request)}
        return await unless_hung_up(request, request.state.batcher.submit(record))
    except ar.SampleError as error:
        raise HTTPException(422, error.reason) from None
    except ar.QueueFull:
        raise HTTPException(503, "too busy", {"Retry-After": "1"}) from None
    except ClientDisconnect:
        raise HTTPException(499, "the client hung up") from None


async def read_upload(request):
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, f"the limit is {MAX_UPLOAD_BYTES:,} bytes")
    return data


async def unless_hung_up(request, work):
    """The server lets a handler run on after its client has gone, so cancel the work here."""
    working = asyncio.create_task(work)
    hang_up = asyncio.create_task(request.receive())  # The only message that follows the body.
    try:
        await asyncio.wait([working, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        hang_up.cancel()
