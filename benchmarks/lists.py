"""Opening long image lists: CPU time, peak memory and the longest hold on the GIL.

    python benchmarks/lists.py [--lines 1300000 13000000] [--forms plain csv]

Each measurement runs in a fresh process, beside the usual loop that makes a list of tuples.
Linux only.
"""

import argparse
import itertools
import multiprocessing
import random
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from asyncreader.sources import ImageList

NAME = "train/n{label:08}/n{label:08}_{n}.JPEG"
FORMS = {
    "plain": ("", NAME + " {label}\n", "utf-8"),
    "short": ("", "{n}.jpg {label}\n", "utf-8"),
    "utf-16": ("", NAME + "\t{label}\r\n", "utf-16"),
    "csv": ("path,label\n", '"' + NAME + '",{label}.0\n', "utf-8-sig"),
    "columns": (",path,label\n", "{n}," + NAME + ",{label}\n", "utf-8"),
    "spaces": ("", "my photos/猫 {n}.jpg class {label}\n", "utf-8"),
    "unlabelled": ("", NAME + "\n", "utf-8"),
}


def open_ours(path):
    return ImageList(path, check_root=False)


def open_tuples(path):
    with open(path) as file:
        return [(name, int(label)) for name, label in map(str.split, file)]


def memory_bytes(field):
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024


def measure(opener, path):
    """Holds are in the opening thread's CPU time, so other load does not count."""
    clock = time.pthread_getcpuclockid(threading.get_ident())
    ticks = [time.clock_gettime(clock)]
    done = threading.Event()

    def tick():
        while not done.wait(0.002):
            ticks.append(time.clock_gettime(clock))

    before = memory_bytes("VmRSS")
    threading.Thread(target=tick).start()
    source = opener(path)
    ticks.append(time.clock_gettime(clock))
    done.set()
    seconds = max(ticks) - ticks[0]
    peak = memory_bytes("VmHWM") - before
    hold = max(later - earlier for earlier, later in itertools.pairwise(ticks))

    indices = random.Random(0).choices(range(len(source)), k=200_000)
    start = time.thread_time()
    for index in indices:
        source[index]
    return seconds, peak, hold, (time.thread_time() - start) / len(indices)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--lines", type=int, nargs="+", default=[1_300_000])
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    arguments = parser.parse_args()
    print("lines       form              file MB  CPU s  peak/file  GIL ms  lookup µs")
    spawn = multiprocessing.get_context("spawn")
    for count, form in itertools.product(arguments.lines, arguments.forms):
        header, line, encoding = FORMS[form]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "list.txt")
            with path.open("w", encoding=encoding, newline="") as file:
                file.write(header)
                file.writelines(line.format(n=n, label=n % 1000) for n in range(count))
            size = path.stat().st_size
            openers = {form: open_ours} | (
                {"plain, as tuples": open_tuples} if form == "plain" else {}
            )
            for name, opener in openers.items():
                with ProcessPoolExecutor(1, spawn) as pool:
                    seconds, peak, hold, lookup = pool.submit(measure, opener, path).result()
                print(
                    f"{count:<11,} {name:<17} {size / 1e6:7.0f} {seconds:6.2f} {peak / size:10.2f} "
                    f"{hold * 1e3:7.0f} {lookup * 1e6:10.2f}"
                )


if __name__ == "__main__":
    main()
