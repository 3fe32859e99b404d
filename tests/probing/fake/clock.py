"""A clock that stands still while any thread has work to do, and then jumps to the next thing that is due.

So an hour's timeout costs no hour, and a slow machine can't make a timeout pass early. The kernel says which threads
are asleep, since they also wait on sockets and futures.
"""

import itertools
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from kubectl_gpu_top.kube import clocks


class EndedError(Exception):
    """Ends the threads that still wait when the test is over, as the end of its process would."""


@dataclass(order=True)
class _Timer:
    due: float
    number: int
    fire: Callable[[], object] = field(compare=False)
    early: Callable[[], object] = field(compare=False)


class Clock(clocks.Clock):
    def __init__(self):
        self.failures = []  # on threads of the fake, to be raised on the test's
        self.keeps_real_time = False  # for a client in another process, whose work this clock can't see
        self._epoch, self._seconds = int(time.time()), 0.0
        self._timers, self._numbers = {}, itertools.count()
        self._ended = False
        self._driver = threading.Thread(target=self._drive, daemon=True)
        self._strangers = {*threading.enumerate(), self._driver} - {threading.current_thread()}

    def __enter__(self):
        self._driver.start()
        return self

    def __exit__(self, *_):
        self._ended = True
        self._driver.join()
        for timer in list(self._timers.values()):
            if timer.early():
                timer.fire()
        if self.failures:
            raise self.failures[0]

    def now(self):
        return self._epoch + self._seconds

    def monotonic(self):
        return self._seconds

    def sleep(self, seconds):
        self.until(lambda: False, seconds)

    def wait(self, event, seconds):
        return self.until(event.is_set, seconds)

    def take(self, inbox, seconds):
        return inbox.get() if self.until(lambda: not inbox.empty(), seconds) else None

    def until(self, condition, seconds):
        """Waits for the condition, and returns its last value."""
        woken = threading.Event()
        number = self._add(seconds, woken.set, lambda: self._ended or condition())
        try:
            if not (self._ended or condition()):
                woken.wait()
        finally:
            self._timers.pop(number, None)
        if self._ended:
            raise EndedError
        return condition()

    def after(self, seconds, action):
        """The action runs while all else is at rest. It must not wait."""
        self._add(seconds, action, lambda: False)

    def when(self, condition, action):
        """Like `after`, at the first moment at which the condition holds."""
        self._add(float("inf"), action, lambda: not self._ended and condition())

    def _add(self, seconds, fire, early):
        number = next(self._numbers)
        self._timers[number] = _Timer(self._seconds + seconds, number, fire, early)
        return number

    def _drive(self):
        misses = 0
        while not self._ended:
            time.sleep(0.0001 * min(misses, 30))  # looking takes the interpreter from those who work
            try:
                misses = 0 if self._is_at_rest() and self._step() else misses + 1
            except Exception as error:
                self.failures.append(error)

    def _step(self):
        timers = sorted(self._timers.copy().values())
        due = [timer for timer in timers if timer.due <= self._seconds or timer.early()]
        if not due and timers and timers[0].due < float("inf"):
            self._seconds = min(timers[0].due, time.time() - self._epoch) if self.keeps_real_time else timers[0].due
            due = [timer for timer in timers if timer.due <= self._seconds]
        for timer in due:
            self._timers.pop(timer.number, None)
            timer.fire()
        return bool(due)

    def _is_at_rest(self):
        """If each thread is found asleep, and none has run meanwhile to wake another, then all sleep at once."""
        threads = self._threads()
        if not all(thread.native_id for thread in threads):  # one is starting
            return False
        try:
            times_before = [_time_run(thread) for thread in threads]
            return (
                all(map(_is_asleep, threads))
                and not _awaits_a_process(threads)
                and times_before == [_time_run(thread) for thread in threads]
                and threads == self._threads()
            )
        except OSError:  # one is ending
            return False

    def _threads(self):
        return [thread for thread in threading.enumerate() if thread not in self._strangers]


def _time_run(thread):
    """This is the ID that Linux gives a thread's CPU clock. `pthread_getcpuclockid` can crash on one that has ended."""
    return time.clock_gettime_ns(~thread.native_id << 3 | 6)


def _is_asleep(thread):
    descriptor = os.open(f"/proc/self/task/{thread.native_id}/stat", os.O_RDONLY)
    try:
        return os.read(descriptor, 128).rpartition(b") ")[2].startswith(b"S")
    finally:
        os.close(descriptor)


def _awaits_a_process(threads):
    """Whether a thread waits for another process, such as a credential plugin."""
    stacks = sys._current_frames()
    tops = (stacks[thread.ident] for thread in threads if thread.ident in stacks)
    frames = (frame for top in tops for frame, _ in itertools.islice(traceback.walk_stack(top), 4))
    return any(frame.f_globals.get("__name__") == "subprocess" for frame in frames)
