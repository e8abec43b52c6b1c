"""A real model sees the same through asyncreader as through its own preprocessing."""

import asyncio
import re
import subprocess
import sys

import pytest
from PIL import Image

import asyncreader as ar
from tests.conformance import ROOT
from tests.service.example_process import serving

timm = pytest.importorskip("timm")
torch = pytest.importorskip("torch")

pytestmark = pytest.mark.long

MODEL = "timm/resnet18.a1_in1k"


def test_the_streaming_evaluation_matches_the_models_own_preprocessing(reference):
    folder = reference / "data" / "imagenet"
    network = timm.create_model(f"hf_hub:{MODEL}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    lines = [line.split() for line in (folder / "list.txt").read_text().splitlines()]
    expected = 0
    for path, label in lines:
        with Image.open(folder / path) as image, torch.inference_mode():
            expected += network(prepare(image.convert("RGB"))[None]).argmax().item() == int(label)

    command = [sys.executable, ROOT / "examples" / "evaluate.py", folder / "list.txt"]
    command += ["--root", folder, "--model", MODEL]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    correct = int(re.search(rf"done: (\d+) of {len(lines)} correct, 0 skipped", output)[1])
    print(f"top-1 of {len(lines)}: {correct}, and {expected} with the model's own preprocessing")
    assert expected > 0.6 * len(lines)
    assert correct == expected


@pytest.mark.anyio
async def test_the_example_service_gives_the_models_own_answers(reference, tmp_path):
    paths = sorted((reference / "data" / "imagenet" / "images").iterdir())[:6]
    network = timm.create_model(f"hf_hub:{MODEL}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.inference_mode():
        images = torch.stack([prepare(Image.open(path).convert("RGB")) for path in paths])
        scores, classes = network(images).softmax(dim=1).max(dim=1)

    # The weights are in the cache by now, and the hub's client would add to the log.
    with serving("examples.service:app", tmp_path / "log", HF_HUB_OFFLINE="1") as service:
        assert await service.reload() == "Swapped the model"
        async with service.client() as http:
            posts = [http.post("/classify", content=path.read_bytes()) for path in paths]
            answers = [response.json() for response in await asyncio.gather(*posts)]
        workers = service.workers()
        service.process.terminate()
        service.assert_ends_cleanly(workers)
    assert [answer["class"] for answer in answers] == classes.tolist()
    assert [answer["score"] for answer in answers] == pytest.approx(scores.tolist(), abs=1e-4)


@pytest.mark.anyio
async def test_a_batcher_gives_each_caller_a_tensor_of_its_own():
    buffer = torch.zeros(1, 3)

    @torch.inference_mode()
    def model(batch):
        return {"scores": buffer.copy_(torch.from_numpy(batch["n"])), "best": buffer.max(dim=1)}

    async with ar.Batcher(model, batch_size=1, workers=0) as batcher:
        results = [await batcher.submit({"n": n}) for n in range(3)]
    assert [result["scores"].tolist() for result in results] == [[n] * 3 for n in range(3)]
    assert [result["best"].values.item() for result in results] == [0, 1, 2]
