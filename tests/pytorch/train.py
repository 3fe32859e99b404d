"""A small DDP job on the CPU. After a few sound steps, one rank hangs or leaves for a chore, and never comes back.

    train.py DIRECTORY PLANT [spawn]

The tests find a line by the comment at its end.
"""

import itertools
import json
import mmap
import os
import socket
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

RANKS, LOADERS = 4, 2
FAULTY_RANK, CHORE_RANK = 2, 0
PLANTED_STEP = 3  # DDP rebuilds its buckets in the second step.
MIB = 1 << 20


class Shards(Dataset):
    def __init__(self, directory, blocks):
        self.directory, self.blocks = directory, blocks

    def __len__(self):
        return MIB

    def __getitem__(self, index):
        if self.blocks and index >= PLANTED_STEP:
            os.mkfifo(pipe := self.directory / f"shard{index}.fifo")
            os.open(pipe, os.O_RDONLY)  # place: shard
        return torch.randn(16)


def lock(directory, model):
    held = threading.Lock()
    holder = threading.Thread(target=held.acquire)
    holder.start()
    holder.join()
    held.acquire()  # place: lock


def pause(directory, model):
    """Keeps the rank at a known line, until the test stops it."""
    time.sleep(3600)  # place: pause


def retry(directory, model):
    while True:
        print("The shard is not ready.", flush=True)
        time.sleep(1)


def reread(directory, model):
    (manifest := directory / "manifest").write_bytes(bytes(MIB))
    while manifest.read_bytes():
        time.sleep(1)


def poll(directory, model):
    for _ in _half_of_a_core(directory):
        (directory / "never").exists()


def checkpoint(directory, model):
    weights = torch.zeros(MIB // 4)
    while True:
        torch.save(weights, directory / "checkpoint.pt")
        time.sleep(0.2)


def upload(directory, model):
    with socket.create_connection(json.loads((directory / "store.json").read_text())) as store:
        while True:
            store.sendall(bytes(2 * MIB))
            time.sleep(0.1)


def load_mapped(directory, model):
    """Reads as safetensors does. The file is dropped from memory before each pass, so it stands for a large one."""
    with tempfile.TemporaryFile(dir=os.environ["DISK"]) as file:
        file.write(os.urandom(8 * MIB))
        file.flush()
        os.fsync(file.fileno())
        _read_mapped(file)


def _read_mapped(file):
    while True:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as weights:
            while weights.read(MIB):
                time.sleep(0.1)


def evaluate_on_card(directory, model):
    while True:
        model(torch.randn(64, 16)).sum().item()
        time.sleep(0.01)


def evaluate_on_cpu(directory, model):
    for _ in _half_of_a_core(directory):
        model(torch.randn(64, 16)).sum().item()


def _half_of_a_core(directory):
    """Paces a busy loop. It gets its share however loaded the machine is, and leaves the rest to other tests."""
    os.nice(-15)
    while not (directory / "arrived").exists():  # Until then, it would only slow the start of the other jobs.
        time.sleep(0.05)
    began, cpu_began = time.monotonic(), time.thread_time()
    while True:
        yield
        if 2 * (time.thread_time() - cpu_began) > time.monotonic() - began:
            time.sleep(0.02)


def log_memory():
    while Path("/proc/self/smaps").read_bytes():
        time.sleep(0.5)


DETOURS = {each.__name__: (FAULTY_RANK, each) for each in (lock, pause, retry, reread, poll)}
DETOURS |= {
    each.__name__: (CHORE_RANK, each) for each in (checkpoint, upload, load_mapped, evaluate_on_card, evaluate_on_cpu)
}
DETOURS["lock_and_logger"] = DETOURS["lock"]


def tell_whereabouts(directory, rank):
    """Publishes the rank's PIDs and the interpreter's own account of its stack, until the test takes the file away."""
    report, draft = directory / f"rank{rank}.json", directory / f"rank{rank}.draft"
    pids = {"pid": int(os.readlink("/proc/self")), "container_pid": os.getpid()}  # /proc is still the machine's.
    while not (directory / "arrived").exists():
        stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
        frames = [{"file": at.f_code.co_filename, "function": at.f_code.co_name, "line": line} for at, line in stack]
        draft.write_text(json.dumps(pids | {"frames": frames}))
        draft.replace(report)
        time.sleep(0.2)
    report.unlink(missing_ok=True)


def train(rank, directory, plant):
    rendezvous = "env://" if "TORCHELASTIC_RUN_ID" in os.environ else f"file://{directory}/rendezvous"
    dist.init_process_group("gloo", rendezvous, rank=rank, world_size=RANKS)
    metrics = dist.new_group()
    network = torch.nn.Linear(16, 1)
    model = torch.nn.parallel.DistributedDataParallel(network)
    shards = Shards(directory, blocks=plant == "blocked_loader" and rank == FAULTY_RANK)
    batches = iter(DataLoader(shards, num_workers=LOADERS, multiprocessing_context="fork"))
    detour_rank, detour = DETOURS.get(plant, (None, None))
    for step in itertools.count():
        is_planted = step == PLANTED_STEP
        is_faulty = is_planted and rank == FAULTY_RANK
        if is_planted:
            threading.Thread(target=tell_whereabouts, args=(directory, rank), daemon=True).start()
        if is_planted and plant == "lock_and_logger" and rank == CHORE_RANK:
            threading.Thread(target=log_memory, daemon=True).start()
        if is_planted and rank == detour_rank:
            detour(directory, network)
        if is_faulty and plant == "fewer_batches":
            break
        batch = next(batches)  # place: batch
        loss = model(batch).square().mean()
        loss.backward()  # place: backward
        model.zero_grad()
        if not (is_faulty and plant == "skipped_collective"):
            dist.all_reduce(loss.detach(), group=metrics)  # place: metrics
        time.sleep(0.1)  # The card would work now.
    dist.barrier()  # place: barrier


if __name__ == "__main__":
    arguments = Path(sys.argv[1]), sys.argv[2]
    if sys.argv[3:] == ["spawn"]:
        torch.multiprocessing.spawn(train, arguments, nprocs=RANKS)
    else:
        train(int(os.environ["RANK"]), *arguments)
