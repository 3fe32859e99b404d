"""Keeps answers that several checks ask for, for as long as the thing that they are about exists."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

Answers = dict[Callable[..., Any], Any]


class _Subject(Protocol):
    answers: Answers


S = TypeVar("S", bound=_Subject)
T = TypeVar("T")


def once(work_out: Callable[[S], T]) -> Callable[[S], T]:
    """Makes a function keep its answer in its argument. `functools.cache` would keep every snapshot alive."""

    @functools.wraps(work_out)
    def remembered(subject: S) -> T:
        if work_out not in subject.answers:
            subject.answers[work_out] = work_out(subject)
        answer: T = subject.answers[work_out]
        return answer

    return remembered
