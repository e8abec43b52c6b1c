"""An image classifier as a service: uploads are decoded in a pool and reach a ResNet in batches.

    pip install ".[metrics]" fastapi "uvicorn[standard]" timm
    uvicorn --app-dir examples service:app
    curl --data-binary @photo.jpg "http://127.0.0.1:8000/classify?timeout=2"

A request that cannot be answered in its `timeout`, by default a second, gets 503 and Retry-After.
/health says that the process lives, /ready that it can answer, and /metrics is for Prometheus.

MODEL names a timm model, such as local-dir:/models/current. SIGHUP loads it again and swaps it in.
SIGTERM stops the service once its requests are answered. WORKERS is the number of cores to use.
"""

import asyncio
import contextlib
import gc
import io
import logging
import math
import os
import signal

import prometheus_client
from fastapi import APIRouter, FastAPI, HTTPException, Query, Request, Response
from PIL import Image
from starlette.requests import ClientDisconnect

import asyncreader as ar
from asyncreader import ops

MODEL = os.environ.get("MODEL", "hf_hub:timm/resnet18.a1_in1k")
WORKERS = int(os.environ["WORKERS"]) if "WORKERS" in os.environ else None
MAX_UPLOAD_BYTES, MAX_UPLOAD_SECONDS, MAX_PIXELS = 10_000_000, 30, 25_000_000

log = logging.getLogger("uvicorn.error")
routes = APIRouter()


def load_classifier():
    """A function of a batch, and the transforms that it expects, of which the first decodes."""
    import timm
    import torch

    torch.set_num_threads(1)  # A call on each core does more than one call on all of them.
    network = timm.create_model(MODEL, pretrained=True).eval()

    @torch.inference_mode()
    def model(batch):
        scores, classes = network(torch.from_numpy(batch["image"])).softmax(dim=1).max(dim=1)
        return {"class": classes.tolist(), "score": scores.tolist()}

    # A model that is swapped in gets no warm-up from the Batcher.
    model({"image": torch.zeros(1, *network.pretrained_cfg["input_size"]).numpy()})
    return model, ops.for_model(network)


def create_app(load):
    @contextlib.asynccontextmanager
    async def lifespan(app):
        model, transforms = load()
        decode = ops.Decode(max_pixels=MAX_PIXELS)  # Unlike timm's, it turns photos upright.
        Image.new("RGB", (640, 480)).save(photo := io.BytesIO(), "JPEG")
        async with (
            ar.Pool(WORKERS) as pool,
            ar.Batcher(
                model,
                [decode, *transforms[1:]],
                batch_size=4,  # On one core, larger batches only take longer.
                concurrency=max(1, pool.workers),  # For a GPU, 1.
                warm_up={"data": photo.getvalue()},
                max_pending=256,  # Bounds the uploads in memory, however patient their clients.
                when_full="refuse",
                sample_timeout=10,
                pool=pool,
            ) as batcher,
        ):
            prometheus_client.REGISTRY.register(ar.metrics.Collector(classify=batcher, decode=pool))
            asked = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, asked.set)
            swapping = asyncio.create_task(swap_when(asked, batcher, load, transforms))
            gc.freeze()  # Or each full collection stalls the loop to walk all that was imported.
            yield {"batcher": batcher}
            swapping.cancel()
            await batcher.drain()

    app = FastAPI(lifespan=lifespan)
    app.include_router(routes)
    return app


async def swap_when(asked, batcher, load, transforms):
    while await asked.wait():
        asked.clear()
        try:
            model, expected = await asyncio.to_thread(load)
            if repr(expected) != repr(transforms):
                raise ValueError("the new one expects other transforms, so restart the service")
        except Exception as error:
            log.error("Kept the old model: %r", error)
        else:
            batcher.swap(model)
            log.info("Swapped the model")


@routes.post("/classify")
async def classify(request: Request, timeout: float = Query(1, gt=0, le=60)):
    try:
        record = {"data": await read_upload(request)}
        return await unless_hung_up(request, request.state.batcher.submit(record, timeout=timeout))
    except ar.SampleError as error:
        raise HTTPException(422, error.reason) from None
    except ar.QueueFull as refusal:
        seconds = math.ceil(refusal.retry_after)
        raise HTTPException(503, "too busy", {"Retry-After": str(seconds)}) from None
    except TimeoutError:
        raise HTTPException(504, "not answered in time") from None
    except ClientDisconnect:
        raise HTTPException(499, "the client hung up") from None


@routes.get("/health")
async def health():
    return {"ok": True}


@routes.get("/ready")
async def ready(request: Request):
    if not request.state.batcher.stats().is_ready:
        raise HTTPException(503, "not ready")
    return {"ok": True}


@routes.get("/metrics")
async def metrics():
    text = prometheus_client.generate_latest()
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)


async def read_upload(request):
    data = bytearray()
    try:
        async with asyncio.timeout(MAX_UPLOAD_SECONDS):  # A stop waits for every open request.
            async for chunk in request.stream():
                data += chunk
                if len(data) > MAX_UPLOAD_BYTES:
                    raise HTTPException(413, f"the limit is {MAX_UPLOAD_BYTES:,} bytes")
    except TimeoutError:
        raise HTTPException(408, "the upload took too long", {"Connection": "close"}) from None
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


app = create_app(load_classifier)
