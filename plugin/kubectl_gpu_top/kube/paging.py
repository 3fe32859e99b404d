"""Lists objects page by page, and watches them with a watch that starts over whenever it has to."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, Generic, TypeVar

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import lenient_decode, objects
from kubectl_gpu_top.core.facts.snapshot import Unreadable
from kubectl_gpu_top.kube import api, background

T = TypeVar("T", bound=objects.Object)
OnDamage = Callable[[Unreadable], None]

_PAGE_SIZE = 1000
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
ONE_METADATA = METADATA_ONLY.replace("List", "")
_WATCH_SECONDS = 240
_BREAKS = (api.ApiError, api.UnreachableError, api.OutOfFilesError, msgspec.MsgspecError, UnicodeDecodeError)
FROM_THE_START = "0"  # A watch from this version begins with what there is, which saves a list.


class _ListMetadata(objects.Raw):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class _Page(objects.Raw, Generic[T]):
    items: list[T] | None
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)


class _RawPage(objects.Raw):
    items: list[msgspec.Raw] | None
    metadata: _ListMetadata | None = None


class _Event(objects.Raw):
    type: str
    object: msgspec.Raw


def items(
    client: api.Api, path: str, kind: type[T], query: api.Query | None = None, damaged: OnDamage | None = None
) -> Iterator[T]:
    """Yields a list's objects, with one page in memory. For the kind `objects.Object`, only metadata is fetched."""
    for page in _pages(client, path, kind, query or {}, damaged):
        yield from page.items or ()


def names(client: api.Api, data: bytes) -> set[str]:
    """Returns the names of the objects in a reply that is a list."""
    return {item.metadata.name for item in _decode(client, data, objects.Object, None).items or ()} if data else set()


def ahead(
    client: api.Api,
    path: str,
    kind: type[T],
    query: api.Query | None = None,
    damaged: OnDamage = lambda _: None,
    listed_at: Callable[[str], None] = lambda _: None,
) -> Iterator[T]:
    """Works like `items`, but starts now and stays a page ahead. Errors and damage wait until their page's turn."""
    damage: list[Unreadable] = []
    pages = _pages(client, path, kind, query or {}, damage.append)

    def in_turn(coming: futures.Future[_Page[T]]) -> Iterator[T]:
        while True:
            page = coming.result()
            while damage:
                damaged(damage.pop(0))
            if not page.metadata.token:
                listed_at(page.metadata.resource_version)
                break
            coming = background.start(pages.__next__)
            yield from page.items or ()
        yield from page.items or ()

    return in_turn(background.start(pages.__next__))


def _pages(
    client: api.Api, path: str, kind: type[T], query: api.Query, damaged: OnDamage | None = None
) -> Iterator[_Page[T]]:
    """Yields a list's pages. If the list expires on the way, it starts over once and skips what it has yielded."""
    accept = METADATA_ONLY if kind is objects.Object else "application/json"
    token, seen, restarted = None, set[str](), False
    while True:
        where: api.Query = {"continue": token, "resourceVersion": None} if token else {}
        try:
            data = client.request("GET", path, {**query, "limit": _PAGE_SIZE, **where}, accept=accept)
        except api.ApiError as error:
            if error.status != 410 or restarted:
                raise
            token, restarted = None, True  # The list has outlived its revision.
            continue
        page = _decode(client, data, kind, damaged)
        if restarted:
            page.items = [item for item in page.items or () if item.metadata.uid not in seen]
        seen.update(item.metadata.uid for item in page.items or ())
        yield page
        if not (token := page.metadata.token):
            return


def _decode(client: api.Api, data: bytes, kind: type[T], damaged: OnDamage | None) -> _Page[T]:
    """Decodes a page at once. If that fails, it decodes one object at a time, so an odd one costs only itself."""
    page_type: Any = _Page[kind]  # type: ignore[valid-type]
    try:
        page: _Page[T] = client.decode(data, page_type)
    except errors.GpuTopError:
        with contextlib.suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            return lenient_decode.at_any_depth(lambda text: _one_by_one(text, kind, damaged), data)
        raise
    return page


def _one_by_one(data: bytes, kind: type[T], damaged: OnDamage | None) -> _Page[T]:
    raw, readable = msgspec.json.decode(data, type=_RawPage), []
    for document in raw.items or ():
        if lenient_decode.first_byte(document) != b"n":  # A null is no object.
            decoded, damage = lenient_decode.decode(document, kind)
            readable += [decoded] if decoded.metadata.name else []
            if damage and damaged:
                damaged(damage)
    return _Page(readable, raw.metadata or _ListMetadata())


def watch(
    client: api.Api,
    path: str,
    kind: type[T],
    query: api.Query,
    changed: Callable[[T, bool], None],
    stop: threading.Event,
    streams: api.Streams | None = None,
    version: str = FROM_THE_START,
) -> None:
    """Calls `changed(object, deleted)` until stopped. After any break it lists, so no change is missed.

    It raises if a list fails, since that has had its own retries, or if the watch is refused.
    """
    backoff, accept = api.Backoff(), ONE_METADATA if kind is objects.Object else "*/*"
    known: dict[str, T] = {}
    while not stop.is_set():
        version, failure = version or _list_changes(client, path, kind, query, known, changed), None
        try:
            options: api.Query = {"watch": 1, "resourceVersion": version, "timeoutSeconds": _WATCH_SECONDS}
            for event in _events(client.stream(path, {**query, **options}, _WATCH_SECONDS + 10, streams, accept)):
                if stop.is_set() or event.type == "ERROR":  # As a rule, the revision has expired.
                    break
                item, _ = lenient_decode.decode(event.object, kind)
                known[item.metadata.uid] = item
                if event.type == "DELETED":
                    del known[item.metadata.uid]
                changed(item, event.type == "DELETED")
        except _BREAKS as error:
            if isinstance(error, api.ApiError) and error.lacks_rights:
                raise
            failure = error
        version = ""
        client.clock.wait(stop, backoff.next_pause_seconds(failure))


def _list_changes(
    client: api.Api, path: str, kind: type[T], query: api.Query, known: dict[str, T], changed: Callable[[T, bool], None]
) -> str:
    """Brings `known` up to date, and gives the version from which to watch."""
    pages = list(_pages(client, path, kind, query))
    current = {item.metadata.uid: item for page in pages for item in page.items or ()}
    for uid in known.keys() - current.keys():
        changed(known.pop(uid), True)
    known.update(current)
    for item in current.values():
        changed(item, False)
    return pages[0].metadata.resource_version


def _events(pieces: Iterator[bytes]) -> Iterator[_Event]:
    pending = b""
    for piece in pieces:
        *lines, pending = (pending + piece).split(b"\n")
        yield from (msgspec.json.decode(line, type=_Event) for line in lines if line)
