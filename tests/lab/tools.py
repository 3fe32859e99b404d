"""Fetches the programs that the lab runs. They are unpacked into the cache; nothing is installed on the machine."""

import asyncio
import dataclasses
import os
import platform
import shutil
import sys
from pathlib import Path

from tests.lab import cache
from tests.lab.errors import LabError, output_of

DEFAULT_KUBERNETES = "1.34.3"
PYTHON_VERSION = "3.12"
DEBIAN_PACKAGES = (
    "buildah",
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "etcd-server",
    "iproute2",
    "runc",
)
SYSTEM_PROGRAMS = ("apt-get", "dpkg-deb", "gcc", "ldd", "mount", "nsenter", "openssl", "setpriv", "strip", "unshare")


@dataclasses.dataclass(frozen=True)
class Tools:
    """Where the fetched programs are."""

    version: tuple[int, int]
    kubernetes: Path
    python: Path
    debian: Path
    hold: Path

    @property
    def environment(self) -> dict[str, str]:
        """All that the lab's own programs get, so that the caller's proxies and settings cannot affect them."""
        programs = [self.kubernetes / "bin"]
        programs += [self.debian / name for name in ("bin", "usr/bin", "usr/sbin")]
        return {"PATH": ":".join([*map(str, programs), "/usr/sbin:/usr/bin:/sbin:/bin"])}

    def linker_commands(self, scratch: Path) -> list[list[object]]:
        """Makes the unpacked libraries known in a mount namespace. buildah's children would lose LD_LIBRARY_PATH."""
        libraries = [self.debian / name / "x86_64-linux-gnu" for name in ("lib", "usr/lib")]
        return [
            ["ldconfig", "-X", "-C", scratch / "ld.so.cache", *filter(Path.exists, libraries)],
            ["mount", "--bind", scratch / "ld.so.cache", "/etc/ld.so.cache"],
        ]

    @property
    def busybox(self) -> Path:
        return next(path for name in ("bin", "usr/bin") if (path := self.debian / name / "busybox").exists())

    @property
    def cni_plugins(self) -> Path:
        return next(self.debian.glob("usr/lib*/cni/host-local")).parent


def unsupported_reason() -> str | None:
    """Why this host cannot run the lab at all. Anything that can be installed is an error instead, never a skip."""
    if sys.platform != "linux":
        return "the lab needs Linux namespaces"
    if os.geteuid() != 0:
        return "the lab needs root, to run kubelets"
    if platform.machine() != "x86_64":
        return f"conda-forge has no build of the Kubernetes servers for {platform.machine()}"
    return None


def fetch(kubernetes: str | None = None) -> Tools:
    """Fetches whatever the cache lacks."""
    if missing := [name for name in SYSTEM_PROGRAMS if not shutil.which(name)]:
        raise LabError(
            f"the lab needs {', '.join(missing)}. It runs on Debian and Ubuntu, "
            "after `apt-get install gcc libc6-dev openssl util-linux`"
        )
    version = kubernetes or os.environ.get("GPU_TOP_LAB_KUBERNETES") or DEFAULT_KUBERNETES
    major, minor = map(int, version.split(".")[:2])
    source = Path(__file__).with_name("hold.c")
    hold = cache.entry("hold", lambda to: output_of("gcc", "-O2", "-o", to / "hold", source), cache.digest(source))
    parts = [f"kubernetes-{part}={version}" for part in ("server", "node", "client")]
    return Tools(
        version=(major, minor),
        kubernetes=conda_environment(f"kubernetes-{version}", *parts),
        python=conda_environment("python", f"python={PYTHON_VERSION}", "pip"),
        debian=debian_packages("debian", *DEBIAN_PACKAGES),
        hold=hold / "hold",
    )


def debian_packages(name: str, *packages: str) -> Path:
    """The root below which the packages are unpacked."""
    return cache.entry(name, lambda to: _unpack_debian_packages(to, packages), " ".join(packages)) / "root"


def conda_environment(name: str, *specs: str) -> Path:
    def create(directory: Path) -> None:
        prefix = directory / "env"
        if installer := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
            output_of(installer, "create", "-yq", "-p", prefix, "--override-channels", "-c", "conda-forge", *specs)
        else:
            asyncio.run(_install_with_rattler(prefix, specs))

    return cache.entry(name, create, " ".join(specs)) / "env"


async def _install_with_rattler(prefix: Path, specs: tuple[str, ...]) -> None:
    try:
        import rattler
    except ImportError:
        raise LabError(
            "the lab takes Kubernetes from conda-forge: `pip install py-rattler`, or put micromamba on PATH"
        ) from None
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def private_apt(directory: Path) -> list[str]:
    """An `apt-get` command that keeps its lists and downloads in `directory`, so the machine's stay as they are."""
    for name in ("lists", "archives"):
        (directory / name / "partial").mkdir(parents=True)
    settings = {
        "Dir::State::lists": directory / "lists",
        "Dir::Cache": directory,
        "Dir::Cache::archives": directory / "archives",
        "Debug::NoLocking": "true",
        "APT::Sandbox::User": "root",  # apt's own user cannot write below root's home.
    }
    return ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]


def _unpack_debian_packages(directory: Path, packages: tuple[str, ...]) -> None:
    """Takes the packages and the libraries that this machine lacks."""
    apt = private_apt(directory)
    output_of(*apt, "update")
    output_of(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages)
    for package in directory.glob("archives/*.deb"):
        # A second C library would not match the machine's loader.
        if not package.name.startswith("libc6"):
            output_of("dpkg-deb", "--extract", package, directory / "root")
    shutil.rmtree(directory / "lists")
    shutil.rmtree(directory / "archives")
