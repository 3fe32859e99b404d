"""Starts jobs, each with a launcher and a network of its own, as in a pod. It ends when one of them does.

    launch.py DIRECTORY:PLANT:LAUNCH...

Importing PyTorch takes seconds, so most jobs are forks of this process.
"""

import ctypes
import json
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path

import setproctitle
import torch._dynamo  # DDP would import it in every rank.
import train

_CLONE_NEWNET = 0x40000000
_JOB_ADDRESS, _STORE_ADDRESS = "192.0.2.1", "192.0.2.2"  # They exist only on the link between two private networks.
_NUMBERS = ("RANK", "LOCAL_RANK", "WORLD_SIZE")
_libc = ctypes.CDLL(None, use_errno=True)
_libc.getenv.restype = ctypes.c_void_p
_forks = multiprocessing.get_context("fork")


def run_job(directory, plant, launch):
    Path("/proc/self/comm").write_text(directory.name)
    _enter_new_network()
    if plant == "upload":
        _start_store(directory)
    if launch in ("torchrun", "spawn"):
        _become_launcher(directory, plant, launch)
    torch.multiprocessing.start_processes(run_rank, (directory, plant, launch), train.RANKS, start_method="fork")


def _become_launcher(directory, plant, launch):
    script = [train.__file__, directory, plant]
    options = [f"--nproc-per-node={train.RANKS}", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    torchrun = ["-m", "torch.distributed.run", *options, "--local-addr=127.0.0.1", *script]
    environment = {name: value for name, value in os.environ.items() if name not in _NUMBERS}
    os.execve(
        sys.executable, [sys.executable, *(torchrun if launch == "torchrun" else [*script, "spawn"])], environment
    )


def run_rank(rank, directory, plant, launch):
    # /proc/PID/environ shows the memory that a process started with, so the digit is changed where it lies.
    for name in (b"RANK", b"LOCAL_RANK"):
        ctypes.memmove(_libc.getenv(name), str(rank).encode(), 1)
    if launch == "retitled":
        setproctitle.setproctitle(f"trainer {rank} of {train.RANKS}")
    if launch == "like-vllm":
        setproctitle.setproctitle(f"VLLM::Worker_TP{rank}")
    if launch == "like-ray":
        setproctitle.setproctitle("ray::RayTrainWorker")
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(train.RANKS))
    train.train(rank, directory, plant)


def _enter_new_network():
    if _libc.unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    _ip("link set lo up")


def _start_store(directory):
    """Starts a server that swallows uploads, in a network of its own that is linked to the job's."""
    is_listening = _forks.Event()
    _forks.Process(target=_serve_store, args=(directory, os.getpid(), is_listening)).start()
    is_listening.wait()
    _ip(f"address add {_JOB_ADDRESS}/30 dev eth0", "link set eth0 up")


def _serve_store(directory, launcher_pid, is_listening):
    _enter_new_network()
    _ip(f"link add eth0 type veth peer name eth0 netns {launcher_pid}")
    _ip(f"address add {_STORE_ADDRESS}/30 dev eth0", "link set eth0 up")
    with socket.create_server((_STORE_ADDRESS, 0)) as server:
        (directory / "store.json").write_text(json.dumps(server.getsockname()))
        is_listening.set()
        client, _ = server.accept()
        while client.recv(train.MIB):
            pass


def _ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


if __name__ == "__main__":
    requests = [argument.rsplit(":", 2) for argument in sys.argv[1:]]
    jobs = [_forks.Process(target=run_job, args=(Path(directory), *rest)) for directory, *rest in requests]
    for job in jobs:
        job.start()
    os.wait()
    os._exit(1)  # An ordinary exit would wait for the other jobs.
