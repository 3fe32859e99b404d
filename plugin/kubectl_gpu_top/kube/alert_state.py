"""Keeps the alert state in a ConfigMap. Each scope has its own key, so runs side by side don't undo each other."""

import base64
import zlib
from typing import Any

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.alerts import state
from kubectl_gpu_top.core.answers.alerts.memory import Memory
from kubectl_gpu_top.kube import api

# These must differ from the probes' labels, since `cleanup` removes what carries those.
LABELS = {"app.kubernetes.io/managed-by": "gpu-top", "app.kubernetes.io/component": "alert-state"}
_HEADER = {"format": state.FORMAT, "version": str(state.VERSION)}
_MAX_BYTES = 1_040_000  # The API's limit is 1 MiB.
_MAX_EXPANDED_BYTES = 1 << 25


class _ConfigMap(msgspec.Struct, rename="camel"):
    data: dict[str, str] | None = None  # It has the header, and the scopes that version 1 wrote.
    binary_data: dict[str, bytes] | None = None  # It has the other scopes, compressed.


class ConfigMapState:
    def __init__(self, client: api.Api, namespace: str, name: str) -> None:
        self._client = client
        self._metadata = {"namespace": namespace, "name": name, "labels": LABELS}
        self._collection = f"/api/v1/namespaces/{namespace}/configmaps"
        self._path = f"{self._collection}/{name}"
        self._title = f"ConfigMap {namespace}/{name}"

    def load(self) -> dict[str, Memory]:
        return self._decode(self._get() or {})

    def save(self, scope: str, remembered: Memory, instead_of: str) -> bool:
        """Stores one scope's memory, removes the scope `instead_of`, and tells whether all of it had room."""
        stored = self._get()
        scopes = self._decode(stored or {})
        removed = {scope, instead_of, *state.abandoned(scopes, remembered)} & scopes.keys()
        taken = sum(len(key) + len(value) for key, value in (stored or {}).items() if key not in removed)
        kept, packed = _pack(remembered, _MAX_BYTES - taken)
        own = {scope: base64.b64encode(packed).decode()}
        patch = {"data": dict.fromkeys(removed) | _HEADER, "binaryData": dict.fromkeys(removed) | own}
        try:
            if stored is not None or not self._create({"data": _HEADER, "binaryData": own}):
                self._client.request("PATCH", self._path, body=patch)
        except api.ApiError as error:
            raise self._refused("write", error) from error
        return kept == remembered

    def _create(self, content: dict[str, Any]) -> bool:
        """Creates the ConfigMap, and returns False if another run got there first."""
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": self._metadata, **content}
        try:
            self._client.create(self._collection, body, _ConfigMap)
        except api.ApiError as error:
            if error.status != 409:
                raise
            self.load()  # This refuses a ConfigMap that is not ours.
            return False
        return True

    def _get(self) -> dict[str, str | bytes] | None:
        """Returns each scope as it is stored, or None if the ConfigMap doesn't exist."""
        try:
            config_map = self._client.find(self._path, _ConfigMap)
        except api.ApiError as error:
            raise self._refused("read", error) from error
        if config_map is None:
            return None
        data = dict(config_map.data or {})
        if data or config_map.binary_data:
            state.check_format(data.pop("format", None), data.pop("version", None), self._title)
        return {**data, **(config_map.binary_data or {})}

    def _decode(self, stored: dict[str, str | bytes]) -> dict[str, Memory]:
        try:
            return {scope: state.decode_scope(_unpack(value)) for scope, value in stored.items()}
        except (msgspec.MsgspecError, UnicodeError, RecursionError, zlib.error) as error:
            raise errors.GpuTopError(f"{self._title} is damaged", state.REMEDY) from error

    def _refused(self, verb: str, error: api.ApiError) -> errors.GpuTopError:
        rights = "Ask for get and patch on it, and create it beforehand, empty."
        remedy = rights if error.lacks_rights else error.problem.remedy
        return errors.GpuTopError(f"can't {verb} {self._title}: {error.message}", remedy)


def _pack(remembered: Memory, limit_bytes: int) -> tuple[Memory, bytes]:
    """Returns as much of a memory as fits when it is compressed, and those bytes."""
    kept = state.within(remembered, _MAX_EXPANDED_BYTES)
    while True:
        text = state.encode_scope(kept)
        packed = zlib.compress(text)
        if len(packed) <= limit_bytes or not kept.records:
            return kept, packed
        kept = state.within(kept, int(0.98 * len(text) * limit_bytes / len(packed)))


def _unpack(value: str | bytes) -> str | bytes:
    """Expands a compressed scope. One that is too large is cut short, and so is refused as damaged."""
    return zlib.decompressobj().decompress(value, _MAX_EXPANDED_BYTES) if isinstance(value, bytes) else value
