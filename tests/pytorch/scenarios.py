"""The planted hangs, and the healthy chores that look like them. Rank 2 has the faults, and rank 0 the chores."""

from tests.pytorch.harness import BACKWARD, Place, Scenario

LOCK = Scenario("lock", "lock", 2, Place("lock"))
LOADER = Scenario("loader", "blocked_loader", 2, Place("batch", within="_try_get_data"))
RETRY = Scenario("retry", "retry", 2, Place("retry"))
STOPPED = Scenario("stopped", "pause", 2, Place("pause"))
LOGGER = Scenario("logger", "lock_and_logger", 2, Place("lock"))

# Every card spins, so only the stacks show who differs.
FEWER_BATCHES = Scenario("fewer-batches", "fewer_batches", 2, Place("barrier", within="barrier"), card="spinning")
SKIPPED = Scenario(
    "skipped", "skipped_collective", 2, BACKWARD, card="spinning", others=Place("metrics", within="all_reduce")
)

# These two hang, but nothing tells them from slow work.
POLL = Scenario("poll", "poll", 2, Place("poll"))
REREAD = Scenario("reread", "reread", 2, Place("reread"))

TRAINING = Scenario("training", "nothing", 0, Place("train"), "working", others=Place("train"), other_cards="working")
CHECKPOINT = Scenario("checkpoint", "checkpoint", 0, Place("checkpoint"))
UPLOAD = Scenario("upload", "upload", 0, Place("upload"))
MAPPED = Scenario("mapped", "load_mapped", 0, Place("_read_mapped"))
CARD_EVALUATION = Scenario("card-eval", "evaluate_on_card", 0, Place("evaluate_on_card"), card="working")
CPU_EVALUATION = Scenario("cpu-eval", "evaluate_on_cpu", 0, Place("evaluate_on_cpu"))

LAUNCHES = tuple(
    Scenario(launch, "lock", 2, Place("lock"), launch=launch)
    for launch in ("torchrun", "spawn", "retitled", "like-ray")
)
TORCHRUN = LAUNCHES[0]

# A server looks just so between requests: one worker listens, and the others spin until it passes a request on.
SERVER = Scenario("VLLM", "lock", 2, Place("lock"), launch="like-vllm")

# The jobs of one window run together. Each window has at most one that keeps a core busy, and it comes last.
WINDOWS = (
    (LOCK, LOADER, RETRY, STOPPED, LOGGER, FEWER_BATCHES, SKIPPED),
    (TRAINING, CHECKPOINT, UPLOAD, MAPPED, CARD_EVALUATION, CPU_EVALUATION),
    (*LAUNCHES, SERVER, REREAD, POLL),
)
