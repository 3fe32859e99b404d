"""Where the single-file executable starts. It undoes what freezing changes, so that the product need not know."""

import os
import runpy
import signal
import ssl
import sys
import time
from pathlib import Path
from types import FrameType

DEFAULT_IMAGE_FILE = "default-image"
_CA_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",  # the RHEL family, Amazon Linux
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",  # macOS
)
# Longer than the bootloader takes to pass a signal on, and shorter than a user waits before giving up on a clean-up.
_ECHO_SECONDS = 0.5


class _Interrupt:
    """Handles Ctrl-C, and ignores the copy that the bootloader passes on, which would abort the clean-up."""

    def __init__(self) -> None:
        self._quiet_until = 0.0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _ECHO_SECONDS
            raise KeyboardInterrupt


def _restore_environment() -> None:
    """Restores the library path, so that a credential plugin doesn't load our libraries."""
    for name in [name for name in os.environ if name.startswith("_PYI_")]:
        del os.environ[name]  # Started again as the probe, we then set the path anew.
    if sys.platform == "linux":
        os.environ.pop("LD_LIBRARY_PATH", None)
        if original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None):
            os.environ["LD_LIBRARY_PATH"] = original


def _find_certificates() -> None:
    """Points the bundled OpenSSL, which knows only the build machine's paths, at this machine's certificates."""
    if not ssl.get_default_verify_paths().cafile and (bundle := next(filter(os.path.isfile, _CA_BUNDLES), None)):
        os.environ.setdefault("SSL_CERT_FILE", bundle)


def _run_client() -> None:
    from kubectl_gpu_top.core.probe_runs import settings

    settings.DEFAULT_IMAGE = Path(__file__).with_name(DEFAULT_IMAGE_FILE).read_text() or None

    from kubectl_gpu_top.cli import main  # Its help names that image.

    _restore_environment()
    _find_certificates()
    main.main()


if __name__ == "__main__":
    signal.default_int_handler = _Interrupt()  # type: ignore[assignment]  # The client installs it by this name.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if sys.argv[1:3] == ["-m", "gpu_probe"]:  # This is how --local calls sys.executable.
            del sys.argv[1:3]
            runpy.run_module("gpu_probe", run_name="__main__")
        else:
            _run_client()
    except KeyboardInterrupt:  # It came during the imports.
        sys.exit(128 + signal.SIGINT)
