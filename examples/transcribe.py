"""Transcribes clips of up to 30 s with whisper-tiny, in batches of similar length.

    python examples/transcribe.py clips/*.flac

It needs the `audio` extra, torch and transformers. A file that is damaged or too long is named and
left out.
"""

import argparse
import logging
import sys

import torch
import transformers

import asyncreader as ar
from asyncreader import ops

MODEL, RATE = "openai/whisper-tiny", 16_000


def refuse_long(sample, ctx):
    if len(sample["audio"]) > 30 * RATE:
        raise ValueError("it is over 30 s, and Whisper would drop the rest")
    return sample


def main(args):
    logging.getLogger("asyncreader.samples").setLevel(logging.ERROR)  # It names only the first few.
    processor = transformers.AutoProcessor.from_pretrained(MODEL)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(MODEL).eval()
    reader = ar.Reader(
        [{"path": path} for path in args.clips],
        [ops.DecodeAudio(RATE), refuse_long],
        # Clips of similar length have similar numbers of words, so none waits long for the others.
        batching=ar.Buckets("audio", budget=args.seconds * RATE),
        on_error="skip",
    )
    with reader, torch.inference_mode():
        for batch in reader:
            rows = zip(batch["audio"], batch["audio_length"], strict=True)
            clips = [audio[:length] for audio, length in rows]
            features = processor(clips, sampling_rate=RATE, return_tensors="pt").input_features
            tokens = model.generate(features, language=args.language, max_new_tokens=200)
            texts = processor.batch_decode(tokens, skip_special_tokens=True)
            for path, text in zip(batch["path"], texts, strict=True):
                print(f"{path}\t{text.strip()}")
    for failure in reader.failures:
        print(f"Left out {failure}", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clips", nargs="+")
    parser.add_argument("--seconds", type=int, default=100, help="of sound in a batch, padded")
    parser.add_argument("--language", default="en")
    main(parser.parse_args())
