"""The device plugins of one node."""

import json
import select
import subprocess
import sys
from pathlib import Path

from tests.lab import namespaces
from tests.lab.errors import LabError


class Offers:
    def __init__(self, host: namespaces.Entrance, log: Path):
        self._host = host
        self._log = log
        self._plugins: dict[str, subprocess.Popen[str]] = {}
        self.current: dict[str, dict[str, str]] = {}
        self.ever_made: set[str] = set()

    def make(self, resource: str, health_by_id: dict[str, str]) -> None:
        """Returns once the list is on its way to the kubelet."""
        self.current[resource] = health_by_id
        self.ever_made.add(resource)
        if resource not in self._plugins:
            command = [sys.executable, "-I", Path(__file__).with_name("device_plugin.py"), resource]
            self._plugins[resource] = self._host.daemon(
                self._log, *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        plugin = self._plugins[resource]
        print(json.dumps(health_by_id), file=plugin.stdin, flush=True)
        if not (select.select([plugin.stdout], [], [], 40)[0] and plugin.stdout.readline()):
            raise LabError(f"the kubelet did not take {resource}:\n{self._log.read_text()[-2000:]}")

    def withdraw(self, resource: str) -> None:
        del self.current[resource]
        if resource in self._plugins:
            namespaces.stop(self._plugins.pop(resource))

    def suspend(self) -> None:
        """Ends the plugins but remembers their lists, since each must register anew with a restarted kubelet."""
        while self._plugins:
            namespaces.stop(self._plugins.popitem()[1])

    def forget(self) -> None:
        self.suspend()
        self.current.clear()
        self.ever_made.clear()
