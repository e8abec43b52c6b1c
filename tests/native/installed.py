"""Checks an install, from outside the checkout: python installed.py native|libraries"""

import logging
import logging.handlers
import sys

import cv2
import numpy as np

import asyncreader as ar
from asyncreader import native, ops

if __name__ == "__main__":
    wanted = sys.argv[1] == "native"
    log = logging.handlers.BufferingHandler(100)
    logging.getLogger("asyncreader").addHandler(log)
    assert "site-packages" in ar.__file__
    image = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    data = cv2.imencode(".jpg", image)[1].tobytes()
    chain = [ops.Decode(order="bgr"), ops.Resize(40, antialias=False)]
    with ar.Reader([{"data": data}] * 4, chain, batch_size=4, workers=2) as reader:
        [images] = [batch["image"].copy() for batch in reader]
    expected = cv2.resize(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR), (40, 40))
    assert (images == expected).all()

    ctx = ar.Context()
    chain[0]({"data": data}, ctx)
    assert ctx._declined == ("" if wanted else "the kernel is not available"), ctx._declined
    assert (native.library() is not None) == wanted
    assert sum("native kernel" in line.getMessage() for line in log.buffer) == (not wanted)
    print(f"The install works through the {'kernel' if wanted else 'libraries'}.")
