"""Applies `--redact` to what a run shows. The code that does the work is loaded only if the flag is given."""

import os
from typing import TYPE_CHECKING

import click

from kubectl_gpu_top.cli import console
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts.snapshot import Snapshot

if TYPE_CHECKING:
    from kubectl_gpu_top.core.privacy.pseudonyms import Pseudonyms

_SHORTEST_KEY_BYTES = 16


class Redactor:
    """Replaces real names by pseudonyms. Without --redact, each method leaves what it is given as it is."""

    def __init__(self, is_on: bool) -> None:
        self.pseudonyms: Pseudonyms | None = None
        if is_on:
            from kubectl_gpu_top.core.privacy import pseudonyms

            self.pseudonyms = pseudonyms.Pseudonyms(_key())

    def snapshot(self, real: Snapshot) -> Snapshot:
        if not self.pseudonyms:
            return real
        from kubectl_gpu_top.core.privacy import redaction

        return redaction.redact(real, self.pseudonyms)

    def selection(self, real: Selection, *snapshots: tuple[Snapshot, Snapshot]) -> Selection:
        """Returns a selection of the same things in redacted snapshots. Each is given after its real snapshot."""
        if not self.pseudonyms:
            return real
        from kubectl_gpu_top.core.privacy import selections

        return selections.resolve(real, self.pseudonyms, snapshots)

    def grouping(self, group_by: str | None) -> str | None:
        """Returns the value of --group-by, with a label's key as a redacted snapshot spells it."""
        if not (self.pseudonyms and group_by and group_by.startswith("label:")):
            return group_by
        from kubectl_gpu_top.core.privacy import labels

        return "label:" + labels.tenant_key(self.pseudonyms, group_by.removeprefix("label:"))

    def label_keys(self, keys: str | None) -> str | None:
        """Returns the value of --owner-label, with each key as a redacted pod spells it and as a redacted node does."""
        if not (self.pseudonyms and keys):
            return keys
        from kubectl_gpu_top.core.privacy import labels

        spellings = (labels.tenant_key, labels.key)
        return ",".join(spell(self.pseudonyms, key) for key in keys.split(",") for spell in spellings)

    def warn(self, problem: errors.Problem) -> None:
        """Warns of a problem in removing probes. Its remedy holds no names, and so is kept."""
        if self.pseudonyms:
            from kubectl_gpu_top.core.privacy import problems

            problem = errors.Problem(problems.public_reason(problem), problem.remedy)
        console.warn(problem)


def _key() -> bytes:
    """Refuses a short key: a redacted file holds the key's fingerprint, against which guesses can be tried."""
    key = os.fsencode(os.environ.get("GPU_TOP_REDACT_KEY", "")) or os.urandom(32)
    if len(key) < _SHORTEST_KEY_BYTES:
        raise click.UsageError(
            f"GPU_TOP_REDACT_KEY has fewer than {_SHORTEST_KEY_BYTES} characters, so it could be guessed and the names "
            "recovered. Make one with openssl rand -hex 32."
        )
    return key
