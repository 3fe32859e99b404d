"""The nodes' control groups. All lie below the caller's own, so its limits still bind the whole lab."""

import contextlib
import dataclasses
import errno
import re
from pathlib import Path

from tests.lab.waiting import wait_for

MOUNT = Path("/sys/fs/cgroup")

# Version 2 allows no process in a group whose children have controllers, so such processes live in a leaf.
LEAF = "host"


@dataclasses.dataclass(frozen=True)
class Cgroup:
    """One group: its directory in each hierarchy, by that hierarchy's controllers ("" for version 2)."""

    directories: dict[str, Path]

    @classmethod
    def own(cls) -> "Cgroup":
        unified = (MOUNT / "cgroup.controllers").exists()
        directories = {}
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            hierarchy = MOUNT / controllers.removeprefix("name=")
            if unified == (not controllers) and hierarchy.is_dir():
                directories[controllers] = hierarchy / path.lstrip("/")
        return cls(directories)

    @property
    def unified(self) -> Path | None:
        return self.directories.get("")

    def child(self, name: str) -> "Cgroup":
        return Cgroup({controllers: path / name for controllers, path in self.directories.items()})

    def create(self) -> "Cgroup":
        for controllers, path in self.directories.items():
            path.mkdir()
            if "cpuset" in controllers.split(","):  # A new version 1 cpuset is empty, and admits no process.
                for name in ("cpuset.cpus", "cpuset.mems"):
                    (path / name).write_text((path.parent / name).read_text())
        return self

    def remove(self) -> None:
        for path in self.directories.values():
            wait_for(lambda path=path: _remove_tree(path), f"{path} to empty", timeout=30)

    def joining(self) -> list[str]:
        """A command prefix that moves the command into this group before it starts."""
        script = 'until [ "$1" = -- ]; do echo 0 >"$1" || exit; shift; done; shift; exec "$@"'
        return ["sh", "-c", script, "sh", *(str(path / "cgroup.procs") for path in self.directories.values()), "--"]

    def move_processes_to(self, other: "Cgroup") -> None:
        for controllers, path in self.directories.items():
            for pid in (path / "cgroup.procs").read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    (other.directories[controllers] / "cgroup.procs").write_text(pid)

    def delegate(self) -> list[str]:
        """Lets the children use every controller, and returns those that this added. Version 1 always does."""
        if not self.unified:
            return []
        enabled = (self.unified / "cgroup.subtree_control").read_text().split()
        added = [name for name in (self.unified / "cgroup.controllers").read_text().split() if name not in enabled]
        self._switch("+", added)
        return added

    def undelegate(self, controllers: list[str]) -> None:
        self._switch("-", controllers)

    def _switch(self, sign: str, controllers: list[str]) -> None:
        if self.unified and controllers:
            (self.unified / "cgroup.subtree_control").write_text(" ".join(sign + name for name in controllers))

    def mount_commands(self) -> list[list[object]]:
        """What shows the hierarchies at their usual place, for a process in a cgroup namespace of its own."""
        if self.unified:
            return [["mount", "-t", "cgroup2", "cgroup2", MOUNT]]
        commands: list[list[object]] = [["mount", "-t", "tmpfs", "tmpfs", MOUNT]]
        for controllers in self.directories:
            name = controllers.removeprefix("name=")
            options = controllers if name == controllers else f"none,{controllers}"
            commands += [["mkdir", MOUNT / name], ["mount", "-t", "cgroup", "-o", options, "cgroup", MOUNT / name]]
            commands += [["ln", "-s", name, MOUNT / alias] for alias in name.split(",") if alias != name]
        return commands

    def pods_with_processes(self) -> set[str]:
        """The UIDs of the pods that still run something below this group."""
        uids = set()
        with contextlib.suppress(FileNotFoundError):
            for file in list((self.unified or self.directories["pids"]).glob("kubepods/**/cgroup.procs")):
                with contextlib.suppress(OSError):
                    if file.read_text() and (match := re.search(r"/pod([0-9a-f-]{32,36})/", str(file))):
                        uids.add(match[1])
        return uids


def create_for_lab(name: str, undo: contextlib.ExitStack) -> Cgroup:
    """Makes the group above all nodes, and registers how to put everything back."""
    own = Cgroup.own()
    if own.unified and (own.unified / "cgroup.type").exists():
        # Only the machine's root group, which has no type, may both hold processes and delegate.
        # Those of any other wait in a leaf, under the same limits, until the lab has ended.
        leaf = own.child(f"{name}-{LEAF}").create()
        undo.callback(leaf.remove)
        undo.callback(leaf.move_processes_to, own)
        own.move_processes_to(leaf)
    undo.callback(own.undelegate, own.delegate())
    group = own.child(name)
    undo.callback(group.remove)
    group.create().delegate()
    return group


def _remove_tree(path: Path) -> bool:
    """False while the kernel still counts an exiting process in it."""
    if not path.exists():
        return True
    try:
        for directory in sorted(path.glob("**/"), reverse=True):
            directory.rmdir()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True
