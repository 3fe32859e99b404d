"""The client, which gets one Ctrl-C just `before` or `after` it hands the named task to a thread."""

import signal
import sys
import threading
from concurrent import futures

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.kube import workers


def arm(when, task):
    submit = workers.Pool.submit

    def interrupted(pool, function, *arguments):
        if function.__name__ != task or threading.current_thread() is not threading.main_thread():
            return submit(pool, function, *arguments)
        workers.Pool.submit = submit
        if when == "before":
            signal.raise_signal(signal.SIGINT)
        future = submit(pool, function, *arguments)
        if when == "after":
            futures.wait([future], 1)  # time for its request; it may need a lock of ours to end
            signal.raise_signal(signal.SIGINT)
        return future

    workers.Pool.submit = interrupted


if __name__ == "__main__":
    arm(sys.argv.pop(1), sys.argv.pop(1))
    main.main()
