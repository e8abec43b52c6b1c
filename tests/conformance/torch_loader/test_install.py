"""Scripts that build torch's own loader run on ours, under `python -m asyncreader_torch`."""

import os
import subprocess
import sys

SCRIPT = """
import os, signal, sys
assert "torch" not in sys.modules or __name__ != "__main__"
import helper, torch
from torch.utils.data import DataLoader, DistributedSampler


class DiesOnce:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        if not os.path.exists(marker := f"died-{os.getppid()}"):
            open(marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return index


class Own(DataLoader):
    pass


def read(_, name, sampler=None):
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = Own(DiesOnce(), 8, sampler=sampler, **options)
    assert not hasattr(loader, "state_dict")
    os.write(1, f"{name} {[batch.tolist() for _ in range(2) for batch in loader]}\\n".encode())


if __name__ == "__main__":
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        read(0, sys.argv[1], DistributedSampler(DiesOnce(), shuffle=False))
        torch.distributed.barrier()
    else:
        read(0, sys.argv[1])
        torch.multiprocessing.spawn(read, ["spawned"])
        sys.exit(7)
"""


def run(folder, *launcher):
    (folder / "code").mkdir()
    (folder / "code/train.py").write_text(SCRIPT)
    (folder / "code/helper.py").touch()
    command = [sys.executable, *launcher, "-m", "asyncreader_torch", "code/train.py", "argument"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
    return done.returncode, sorted(done.stdout.splitlines())


def test_a_script_and_the_processes_that_it_spawns_survive_a_killed_worker(tmp_path):
    batches = [list(range(8))] * 2
    assert run(tmp_path) == (7, [f"argument {batches}", f"spawned {batches}"])


def test_under_torchrun(tmp_path):
    loopback = (
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    )
    torchrun = "-m", "torch.distributed.run", *loopback, "--nproc-per-node", "2"
    shares = [f"argument {[list(range(rank, 8, 2))] * 2}" for rank in range(2)]
    assert run(tmp_path, *torchrun) == (0, shares)


def test_a_missing_script_gets_the_usage():
    command = [sys.executable, "-m", "asyncreader_torch", "absent.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "no script 'absent.py'" in done.stderr
