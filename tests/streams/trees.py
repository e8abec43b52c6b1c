"""Random streams, described as JSON so that another process or release can build the same."""

import itertools
import json
import random

from asyncreader import sources
from tests.streams.shards import FORMATS

SPACING = 1000  # Between the first labels of two leaves.


class Counting:
    """Goes on from where it stands, and begins a new order when it runs out."""

    def __init__(self, count, first):
        self.count, self.first, self.round, self.done = count, first, 0, 0

    def __iter__(self):
        order = sorted(range(self.count), key=lambda n: (n + self.round) * 7919 % 1009)
        while self.done < self.count:
            self.done += 1
            yield {"label": self.first + order[self.done - 1]}
        self.round, self.done = self.round + 1, 0

    def state_dict(self):
        return {"round": self.round, "done": self.done}

    def load_state_dict(self, state):
        self.round, self.done = state["round"], state["done"]


class Restarting:
    """An async stream that starts from 0, unless a state has just been loaded."""

    def __init__(self, count, first):
        self.count, self.first, self.start, self.done = count, first, 0, 0

    async def __aiter__(self):
        self.done, self.start = self.start, 0
        while self.done < self.count:
            self.done += 1
            yield {"label": self.first + self.done - 1}

    def state_dict(self):
        return self.done

    def load_state_dict(self, state):
        self.start = self.done = state


def random_tree(rng: random.Random, endings=("continue", "stop", "restart"), depth=0, firsts=None):
    firsts = firsts or itertools.count(0, SPACING)
    chance = rng.random() + 0.2 * depth
    if chance < 0.35:
        source = random_tree(rng, endings, depth + 1, firsts)
        return {"kind": "buffer", "sources": [source], "size": rng.choice([1, 2, 5, 12, 40])}
    if chance < 0.7:
        inner = [random_tree(rng, endings, depth + 1, firsts) for _ in range(rng.randint(1, 3))]
        weights = [rng.randint(1, 4) for _ in inner]
        options = {"on_end": rng.choice(endings), "shuffle": rng.random() < 0.5}
        return {"kind": "mixture", "sources": inner, "weights": weights, **options}
    kinds = [*FORMATS, "jsonl", "jsonl", "counting", "restarting", *["list"] * bool(depth)]
    leaf = {"kind": rng.choice(kinds), "first": next(firsts), "lengths": [rng.randint(1, 9)]}
    if leaf["kind"] in FORMATS:
        leaf["lengths"] += rng.choices([0, 0, 1, 2, 3, 5, 8, 13], k=rng.randint(0, 6))
        rng.shuffle(leaf["lengths"])
        leaf |= {"shuffle": rng.random() < 0.5, "interleave": rng.randint(1, 3)}
    return leaf


def members(tree):
    yield tree
    for source in tree.get("sources", ()):
        yield from members(source)


def labels_in(leaf):
    return range(leaf["first"], leaf["first"] + sum(leaf["lengths"]))


def write(tree, folder, damaged=()):
    """A JSON line whose label is `damaged` does not parse."""
    for leaf in members(tree):
        if (kind := leaf["kind"]) in FORMATS:
            edges = itertools.accumulate(leaf["lengths"], initial=leaf["first"])
            for number, edge in enumerate(itertools.pairwise(edges)):
                content = FORMATS[kind][1](range(*edge), 8)
                for label in damaged if kind == "jsonl" else ():
                    whole = json.dumps({"label": label})[:-1].encode()
                    content = content.replace(whole + b",", whole + b";")
                (folder / f"{leaf['first']}-{number}.{kind}").write_bytes(content)


def build(tree, folder):
    kind, inner = tree["kind"], [build(each, folder) for each in tree.get("sources", ())]
    if kind == "buffer":
        return sources.ShuffleBuffer(inner[0], tree["size"])
    if kind == "mixture":
        options = {"on_end": tree["on_end"], "shuffle": tree["shuffle"]}
        return sources.Mixture(inner, tree["weights"], **options)
    if kind in FORMATS:
        files = [folder / f"{tree['first']}-{n}.{kind}" for n in range(len(tree["lengths"]))]
        return FORMATS[kind][0](files, shuffle=tree["shuffle"], interleave=tree["interleave"])
    if kind == "list":
        return [{"label": label} for label in labels_in(tree)]
    return {"counting": Counting, "restarting": Restarting}[kind](*tree["lengths"], tree["first"])
