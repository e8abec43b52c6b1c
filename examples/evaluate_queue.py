"""Asks a model's API each question in a Redis stream, and stores and acknowledges every one.

    python examples/evaluate_queue.py redis://localhost:6379 http://localhost:8000/answer

It needs `pip install redis aiohttp`. If it is killed, run it again: a message stays pending in
Redis until its answer is stored. SIGTERM makes it finish those that it has, and end.
"""

import argparse
import asyncio
import signal

import aiohttp
import redis.asyncio

import asyncreader as ar

STREAM, GROUP = "questions", "evaluation"


async def messages(client, idle_seconds):
    """First those that an earlier run took and did not finish, and then new ones."""
    after = "0"
    while True:
        wait = int(1000 * idle_seconds)
        found = await client.xreadgroup(GROUP, "only", {STREAM: after}, count=16, block=wait)
        if not (entries := found[0][1] if found else []):
            if after == ">":
                return
            after = ">"
        for name, fields in entries:
            after = after if after == ">" else name
            yield {**fields, "id": name}


async def main(args):
    client = redis.asyncio.from_url(args.redis, decode_responses=True, protocol=2)
    async with client, aiohttp.ClientSession(raise_for_status=True) as http:
        if not await client.exists(STREAM) or not await client.xinfo_groups(STREAM):
            await client.xgroup_create(STREAM, GROUP, "0", mkstream=True)

        async def ask(sample, ctx):
            async with http.post(args.model, json={"question": sample["question"]}) as reply:
                return {"id": sample["id"], "answer": (await reply.json())["answer"]}

        async def acknowledge(settled):
            if failed := {each.key: str(each.error) for each in settled if each.error}:
                await client.hset("failures", mapping=failed)
            if done := [each.key for each in settled if each.outcome != "unused"]:
                await client.xack(STREAM, GROUP, *done)

        reader = ar.Reader(
            messages(client, args.idle_seconds),
            ar.Async(ask, concurrency=args.concurrency, retries=2, timeout=30),
            batch_size=32,
            max_wait=0.1,
            ordered=False,
            on_error="skip",
            key="id",
            on_settled=acknowledge,
            workers=1,
        )
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, reader.drain)
        async with reader:
            async for batch in reader:
                answers = dict(zip(batch["id"], batch["answer"], strict=True))
                await client.hset("answers", mapping=answers)
                print(f"stored {len(answers)} answers", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("redis")
    parser.add_argument("model", help='takes {"question": ...}, and gives {"answer": ...}')
    parser.add_argument("--concurrency", type=int, default=64)
    parser.add_argument("--idle-seconds", type=float, default=3, help="after which it ends")
    asyncio.run(main(parser.parse_args()))
