"""Pseudonyms. Each is a keyed hash of the name, and keeps only as much of its shape as the analysis reads."""

import hmac
import ipaddress
import re
import string

from kubectl_gpu_top.core.attribution import processes
from kubectl_gpu_top.core.facts import serving, stacks
from kubectl_gpu_top.core.privacy import node_terms

_DIGITS = 12  # With 48 bits, a clash among the 150,000 pods of the largest cluster has a chance of 1 in 25,000.
_REFERENCE_PART = re.compile(
    r"(?P<uuid>[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})"
    r"|(?P<pci>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7])"
    r"|\d{1,3}(?:\.\d{1,3}){3}|[^-_:./,;\[\] ]+"
)
_REFERENCE_WORD = re.compile(
    r"(GPU|MIG|NVIDIA|nvidia|gpu|mig|gi|vgpu|card|renderD|amdgpu|xcp|p|all|tegra|vfio)?\d{0,6}|\d[cg]|(\dg)?\d{1,3}gb"
)
_MODEL_WORD = re.compile(
    r"NVIDIA|Tesla|Quadro|GRID|GeForce|[RG]TX|TITAN|Ti|SUPER|Ada|Generation|Blackwell|PRO|Server|Workstation|Edition"
    r"|Laptop|GPU|Max|NVL|PCI[eE]|SXM\d?|HBM\de?|[A-Z]{0,2}\d{0,5}[A-Z]{0,2}"
)
_RUNTIMES = ("containerd", "cri-o", "docker")
_DAEMONS = re.compile(
    r"nvidia-(cuda-mps(-server|-control)?|persiste(nced)?|device-p(lugin)?|vgpu-mgr|vgpud)|nv-fabricmanager?"
    r"|dcgm(-exporter|i)|gpu-feature-dis(covery)?|amd-metrics-exp(orter)?|intel_gpu_top"
)


class Pseudonyms:
    """Gives each name a pseudonym that depends only on the name, its kind and the key."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._digests: dict[tuple[str, str], str] = {}
        self.on_nodes = node_terms.NodeTerms()  # They come from the snapshot that is being redacted.

    def digest(self, kind: str, value: str) -> str:
        if (kind, value) not in self._digests:
            message = f"{kind}\0{value}".encode(errors="backslashreplace")
            self._digests[kind, value] = hmac.digest(self._key, message, "sha256").hex()
        return self._digests[kind, value]

    def fingerprint(self, earlier: str | None = None) -> str:
        """Returns a mark that is equal in two files if their pseudonyms are. `earlier` is the file's former mark."""
        return self.digest("fingerprint", earlier or "")[:16]

    def name(self, kind: str, value: str) -> str:
        return value and f"{kind}-{self.digest(kind, value)[:_DIGITS]}"

    def suffix(self, value: str) -> str:
        return value and self.digest("suffix", value)[:10]

    def node(self, value: str) -> str:
        return self.name("node", value)

    def container(self, value: str) -> str:
        return self.name("container", value)

    def claim(self, value: str) -> str:
        return self.name("claim", value)

    def workload(self, value: str) -> str:
        """Redacts the name of a workload, or of a VM, which is the workload of its launcher pod."""
        return self.name("workload", value)

    def generated_name(self, value: str) -> str:
        """Redacts a name that a controller made from its owner's and a suffix."""
        owner, _, suffix = value.rpartition("-")
        return f"{self.workload(owner)}-{self.suffix(suffix)}" if owner else self.workload(value)

    def namespace(self, value: str) -> str:
        role = stacks.role(value)
        return self.name("ns", value) + (f"-{role}" if role else "")

    def pod(self, value: str) -> str:
        if value.startswith("virt-launcher-"):
            return "virt-launcher-" + self.generated_name(value.removeprefix("virt-launcher-"))
        return self.name("pod", value)

    def process(self, value: str) -> str:
        """Redacts a process's name, but keeps the start by which a vendor's daemon or a server is known."""
        if server := serving.PROCESS.match(value):
            return f"{server[0]}-{self.suffix(value)}"
        if not processes.DAEMON.fullmatch(value):
            return self.name("process", value)
        if _DAEMONS.fullmatch(value):
            return value
        masked = (f"{value[:length]}-{self.suffix(value)}" for length in range(1, len(value)))
        return next(filter(processes.DAEMON.fullmatch, masked), value)

    def model(self, value: str) -> str:
        """Keeps only the words that NVIDIA uses in its cards' names."""
        return re.sub(r"\w+", lambda word: word[0] if _MODEL_WORD.fullmatch(word[0]) else self.suffix(word[0]), value)

    def uid(self, value: str) -> str:
        digits = self.digest("uid", value)
        return value and "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:32]))

    def container_id(self, value: str) -> str:
        runtime, separator, bare = value.rpartition("://")
        runtime = runtime if runtime in _RUNTIMES else self.name("runtime", runtime)
        return runtime + separator + (bare and self.digest("container-id", bare))

    def serial(self, value: str) -> str:
        """Returns a serial number of the same form. Short ones are lengthened, so that two stay different."""
        alphabet = string.digits if value.isdecimal() else "0123456789ABCDEF"
        number, base = int(self.digest("serial", value), 16), len(alphabet)
        length = min(max(len(value), 10), 64)
        return value and "".join(alphabet[number // base**power % base] for power in range(length))

    def job_number(self, value: int) -> int:
        return 1 + int(self.digest("job-number", str(value))[:_DIGITS], 16)

    def address(self, value: str) -> str:
        """Returns an IP address in a reserved range, so that it is nobody's."""
        number = int(self.digest("address", value), 16)
        if ":" in value:
            return str(ipaddress.IPv6Address(0x20010DB8 << 96 | number % (1 << 96)))
        return value and str(ipaddress.IPv4Address(0xF << 28 | number % (1 << 28)))

    def device_name(self, value: str) -> str:
        """Redacts a device's name part by part, so that a name that contained a UUID still does."""

        def replace(part: re.Match[str]) -> str:
            if part["uuid"]:
                return self.uid(part[0])
            if part["pci"] or _REFERENCE_WORD.fullmatch(part[0]):
                return part[0]
            return self.digest("word", part[0])[: max(len(part[0]), 8)]

        return _REFERENCE_PART.sub(replace, value)
