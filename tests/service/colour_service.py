"""examples/service.py around a model that needs no torch. MODEL is a JSON file of its settings."""

import json
import time
from pathlib import Path

from asyncreader import ops
from examples import service


def colour_model(names=("red", "green", "blue"), side=224, seconds_a_row=0):
    def model(batch):
        means = batch["image"][:, :, ::8, ::8].mean(axis=(2, 3))
        time.sleep(seconds_a_row * len(means))
        return {"colour": [names[n] for n in means.argmax(axis=1)], "mean_rgb": means.tolist()}

    return model, [ops.Decode(), ops.Resize(side), ops.ToCHW()]


app = service.create_app(lambda: colour_model(**json.loads(Path(service.MODEL).read_text())))
