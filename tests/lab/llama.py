"""A real llama.cpp server in a pod, on a model with random weights, and clients that put it under load."""

import contextlib
import http.client
import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy

from tests.lab import listening, pods, tools
from tests.lab.cluster import Lab
from tests.lab.images import STOCK_IMAGE

SLOTS = 2  # It runs this many requests at once, and queues the others.
_SLOT_TOKENS = 32768
_WIDTH = 64


def fetch() -> Path:
    return tools.conda_environment("llama", "llama.cpp=9222=cpu*")


def write_model(path: Path) -> Path:
    """Writes a Llama of one layer, whose tokens are single bytes."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_context_length(_SLOT_TOKENS)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_layer_norm_rms_eps(1e-6)

    vocabulary = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
    vocabulary |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(vocabulary))
    writer.add_token_types(list(vocabulary.values()))

    random = numpy.random.default_rng(seed=1)
    layer = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    rows = {"token_embd": len(vocabulary), "output": len(vocabulary)} | {f"blk.0.{name}": _WIDTH for name in layer}
    for name, count in rows.items():
        writer.add_tensor(f"{name}.weight", random.standard_normal((count, _WIDTH), numpy.float32) / _WIDTH)
    for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"):
        writer.add_tensor(f"{name}.weight", numpy.ones(_WIDTH, numpy.float32))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


class Server:
    """A pod that is serving once this is made. The program and the model are mounted from the machine."""

    def __init__(self, lab: Lab, name: str, model: Path, host: str = "0.0.0.0", **options):
        self._lab, self._port = lab, listening.free_port()
        environment = fetch()
        settings = {"model": model, "host": host, "port": self._port, "parallel": SLOTS, "threads": 1}
        settings |= {"ctx-size": SLOTS * _SLOT_TOKENS, "threads-http": 16}
        command = [str(environment / "bin/llama-server"), "--offline", "--metrics"]
        for flag, value in settings.items():
            command += [f"--{flag}", str(value)]
        mounts = (environment, model)
        pod = lab.create_pod(pods.pod_manifest(name, image=STOCK_IMAGE, command=command, mounts=mounts, **options))
        listening.wait_until_said(lab, pod, "server is listening on")
        self._address = pod["status"]["podIP"]

    def complete(self, tokens: int) -> int:
        """Asks for so many tokens, and returns how many came."""
        with self._request(tokens) as connection:
            return len(json.load(connection.getresponse())["tokens"])

    @contextlib.contextmanager
    def steady_client(self) -> Iterator[list[tuple[float, int]]]:
        """Sends short requests one after another. Yields a growing list of each reply's time and number of tokens."""
        received, ended = [], threading.Event()

        def keep_asking() -> None:
            while not ended.wait(0.1):
                tokens = self.complete(20)
                received.append((time.time(), tokens))

        with ThreadPoolExecutor(1) as background:
            client = background.submit(keep_asking)
            try:
                yield received
            finally:
                ended.set()
            client.result()

    @contextlib.contextmanager
    def long_requests(self, count: int) -> Iterator[None]:
        """Keeps requests open that would each take minutes."""
        with contextlib.ExitStack() as stack:
            for _ in range(count):
                stack.enter_context(self._request(_SLOT_TOKENS - 100))
            yield

    def _request(self, tokens: int) -> contextlib.AbstractContextManager[http.client.HTTPConnection]:
        # The grammar keeps random bytes, which are not UTF-8, out of the reply.
        body = {"prompt": "a", "n_predict": tokens, "ignore_eos": True, "grammar": "root ::= [a-z]+"}
        connection = http.client.HTTPConnection(self._address, self._port, timeout=60)
        with self._lab.network():
            connection.request("POST", "/completion", json.dumps(body | {"return_tokens": True}))
        return contextlib.closing(connection)
