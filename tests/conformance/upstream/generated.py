"""Small data sets, written below the working folder at the paths that a config names."""

import functools
import io
import json
import pickle
import shutil
from pathlib import Path

import cv2
import lmdb
import numpy as np
from PIL import Image

from tests.video.clips import write_video

SIZE = 8
WORDS = ["exit", "open", "stop", "road", "sale", "taxi", "park", "slow"]


def write(path, content=""):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        content = "".join(f"{line}\n" for line in content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def array(path, values):
    np.save(file := io.BytesIO(), values)
    write(path, file.getvalue())


def picture(number, height=96, width=128):
    """A JPEG of dark writing on a smooth, bright ground."""
    coarse = np.random.default_rng(number).integers(190, 256, (4, 4, 3), np.uint8)
    pixels = cv2.resize(coarse, (width, height))
    cv2.putText(pixels, WORDS[number % 8], (4, height * 2 // 3), 0, height / 60, (20, 20, 20), 2)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def database(root, values):
    shutil.rmtree(root, ignore_errors=True)
    Path(root).mkdir(parents=True)
    with lmdb.open(str(root), sync=False) as opened, opened.begin(write=True) as changes:
        for key, value in values.items():
            changes.put(key.encode(), value)


@functools.cache
def tokenizers():
    """PaddleNLP looks for a model's URLs below a folder of its name before it downloads them."""
    import sentencepiece
    from paddlenlp import transformers

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS),
        model_writer=(model := io.BytesIO()),
        model_type="char",
        minloglevel=2,
    )
    for kind in ("LayoutXLM", "LayoutLM", "LayoutLMv2", "Bert"):
        urls = getattr(transformers, f"{kind}Tokenizer").pretrained_resource_files_map["vocab_file"]
        name, words = f"{kind.lower()}-base-uncased", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS]
        write(f"{name}/{urls[name]}", model.getvalue() if kind == "LayoutXLM" else words)


def for_clas(dataset, size=3 * SIZE):
    name, root = dataset["name"], Path(dataset.get("image_root") or dataset.get("root_dir", "."))
    listed = dataset.get("cls_label_path") or dataset.get("label_path", "list.txt")
    if name == "Market1501":
        folder = root / "market1501/Market-1501-v15.09.15" / listed
        for n in range(size):
            write(folder / f"{n // 4 + 1:04}_c{n % 6 + 1}s1_{n}.jpg", picture(n))
        return
    for n in range(size):
        write(root / f"{n}.jpg", picture(n))
        if "label_root" in dataset:
            write(Path(dataset["label_root"], f"{n}.txt"), "1\n1\n5 5 100 80\n")
    between = "\t" if name == "ICartoonDataset" else " "
    write(listed, [f"{n}.jpg{between}{n // 4}{between}{n % 3}" for n in range(size)])


def _box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def _ocr_line(n, dataset, steps):
    if dataset["name"] == "PubTabDataSet":
        boxes = [[5 + n + 40 * column, 5, 40 + 40 * column, 30] for column in (0, 1)]
        if "'loc_reg_num': 8" in steps:
            boxes = [np.ravel(_box(*box)).tolist() for box in boxes]
        cells = [{"tokens": ["a"], "bbox": box} for box in boxes]
        tokens = ["<tbody>", "<tr>", "<td>", "</td>", "<td>", "</td>", "</tr>", "</tbody>"]
        html = {"cells": cells, "structure": {"tokens": tokens}}
        return json.dumps({"filename": f"{n}.jpg", "html": html})
    if "DetLabelEncode" in steps or "CTLabelEncode" in steps or "VQAToken" in steps:
        boxes = [_box(30 + n, 40, 200, 90), _box(60, 140 + n, 280, 200)]
        if "CTLabelEncode" in steps:
            boxes = np.reshape(boxes, (2, 8)).tolist()
        label = json.dumps(
            [
                {"transcription": WORDS[n], "points": points, "id": place, "linking": [[0, 1]]}
                | {"label": ("question", "answer")[place]}
                for place, points in enumerate(boxes)
            ]
        )
    else:
        label = "x + 1 = y" if "CANLabel" in steps or "UniMERNet" in steps else WORDS[n]
    return f"{n}.jpg\t{label}"


def for_ocr(dataset):
    steps, root = str(dataset["transforms"]), Path(dataset["data_dir"])
    if dataset["name"].startswith("LMDB"):
        values = {"num-samples": str(SIZE).encode()}
        for n, word in enumerate(WORDS):
            values[f"label-{n + 1:09}"] = word.encode()
            values |= {f"image{k}-{n + 1:09}": picture(n, 32) for k in ("", "_hr", "_lr")}
        database(root, values)
        if "Fasttext" in steps:
            import fasttext

            write("words.txt", WORDS)
            small = {"dim": 4, "bucket": 16, "minCount": 1, "thread": 1, "verbose": 0, "epoch": 0}
            fasttext.train_unsupervised("words.txt", **small).save_model("cc.en.300.bin")
        write("train_data/srdata/english_decomposition.txt", [f"{c} 12" for c in {*"".join(WORDS)}])
        return
    scene = "DetLabel" in steps or "CTLabel" in steps or "VQAToken" in steps or "Table" in steps
    for n in range(SIZE):
        write(root / f"{n}.jpg", picture(n, *((256, 320) if scene else (32, 128))))
    if dataset["name"] == "LaTeXOCRDataSet":
        pairs = [(f"x + {n}", f"{n}.jpg") for n in range(SIZE)]
        write(dataset["data"], pickle.dumps({(128, 32): pairs}))
    for path in dataset.get("label_file_list", ()):
        write(path, [_ocr_line(n, dataset, steps) for n in range(SIZE)])
    if "VQAToken" in steps:
        tokenizers()
        write("train_data/XFUND/class_list_xfun.txt", ["OTHER", "QUESTION", "ANSWER", "HEADER"])


def for_video(entry, skeletons=SIZE):
    kind, listed, rng = entry["format"], entry["file_path"], np.random.default_rng(0)
    if kind == "SkeletonDataset":
        array(listed, rng.random((skeletons, 3, 20, 25, 1 if "fsd" in listed else 2), np.float32))
        if (path := entry.get("label_path", "")).endswith(".npy"):
            array(path, np.arange(skeletons))
        elif path:
            write(path, pickle.dumps((WORDS, list(range(skeletons)))))
    elif kind in ("MSTCNDataset", "ASRFDataset"):
        write(listed, [f"{word}.txt" for word in WORDS])
        for word in WORDS:
            array(Path(entry["feature_path"], f"{word}.npy"), rng.random((2048, 24), np.float32))
            if kind == "MSTCNDataset":
                write(Path(entry["gt_path"], f"{word}.txt"), ["cut"] * 12 + ["pour"] * 12)
                write(entry["actions_map_file_path"], ["0 cut", "1 pour"])
            else:
                array(Path(entry["label_path"], f"{word}.npy"), np.arange(24) // 12)
                array(Path(entry["boundary_path"], f"{word}.npy"), np.arange(24) % 12 == 0)
    elif kind == "UCF101SkeletonDataset":
        clips = [
            {"frame_dir": word, "label": n, "total_frames": 20, "img_shape": (240, 320)}
            | {"keypoint": rng.random((1, 20, 17, 2), np.float32) * 200}
            | {"keypoint_score": rng.random((1, 20, 17), np.float32)}
            for n, word in enumerate(WORDS[:4])
        ]
        splits = dict.fromkeys(("train1", "test1"), WORDS[:4])
        write(listed, pickle.dumps({"split": splits, "annotations": clips}))
    elif kind == "AVADataset":
        write(listed, [f"film,{901 + n},0.1,0.1,0.6,0.8,{n + 1},0" for n in range(2)])
        write(entry["exclude_file"], ["other,900"])
        boxes = {f"film,{901 + n:04}": np.array([[0.1, 0.1, 0.6, 0.8, 0.99]]) for n in range(2)}
        write(entry["proposal_file"], pickle.dumps(boxes))
        for n in range(100):
            write(Path(entry["data_prefix"], "film", f"{n:05}.jpg"), picture(n, 48, 64))
    elif kind == "FeatureDataset":
        write(listed, [f"{word}.pkl" for word in WORDS])
        for n, word in enumerate(WORDS):
            rgb, audio = (rng.integers(0, 256, (9, width)) for width in (1024, 128))
            record = {b"feature": rgb, b"audio": audio, b"label": [n], b"nframes": 9}
            write(Path(entry["data_prefix"], f"{word}.pkl"), pickle.dumps(record))
    elif kind == "VideoDataset":
        write(listed, [f"clip {n}" for n in range(4)])
        write_video(Path(f"clip{entry['suffix']}"), 20)
    elif kind == "MSRVTTDataset":
        tokenizers()
        write(listed, [f"{word},{word} road" for word in WORDS])
        features = {name: rng.random((2, 2048)) for name in ("features", "action_features")}
        record = features | {"video_id": 0, "image_h": 9, "image_w": 9, "boxes": np.ones((2, 4))}
        database(entry["features_path"], dict.fromkeys(WORDS, pickle.dumps(record)))
    elif kind == "FrameDataset":
        write(listed, ["frames 4 0", "frames 4 1"])
        for n in range(1, 5):
            write(f"frames/img_{n:05}.jpg", picture(n))
    elif kind == "DavisDataset":
        write(Path(listed, "ImageSets/2017/train.txt"), WORDS)
    else:  # Enough to build a reader.
        write(listed, [f"labels/{n}" for n in range(SIZE)])
