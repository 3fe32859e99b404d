"""Builds the project's Dockerfile with buildah, inside the lab, from the lab's stock image and package index."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from tests.lab import cache, images, namespaces, network, pip_index
from tests.lab.errors import output_of
from tests.lab.tools import Tools

RELEASED_IMAGE = "lab.test/gpu-probe:released"
TAGS = {None: images.PROBE_IMAGE, "cli": images.CLI_IMAGE}
SOURCES = {
    None: ("Dockerfile", ".dockerignore", "setup.cfg", "gpu_probe"),
    "cli": ("Dockerfile", ".dockerignore", "setup.cfg", "gpu_probe", "pyproject.toml", "README.md", "plugin"),
}


def build(
    tools: Tools,
    inside: namespaces.Entrance,
    lab_network: Callable[[], AbstractContextManager],
    target: str | None,
    release: Path | None = None,
) -> Path:
    """Returns the image's archive, which is built only when its sources have changed.

    Given the source of a `release`, it builds that instead of the working tree, as `RELEASED_IMAGE`.
    """
    project, tag = (release, RELEASED_IMAGE) if release else (cache.PROJECT, TAGS[target])
    base = images.stock(tools)
    base_key = cache.digest(images.stock_key(tools), Path(__file__))
    # vfs copies the whole image at every step, but it is the only driver that works on top of overlayfs.
    driver = "vfs" if "overlay" in output_of("stat", "--file-system", "--format=%T", cache.root()) else "overlay"

    def buildah(store: Path, *args: object) -> None:
        options = [f"--root={store}/layers", f"--runroot={store}/run", f"--storage-driver={driver}"]
        options += [f"--registries-conf={store}/registries.conf"]
        settings = {"CONTAINERS_CONF": f"{store}/containers.conf"}
        policy = [] if args[0] == "rmi" else [f"--signature-policy={store}/policy.json"]
        inside.run("buildah", *options, args[0], *policy, *args[1:], env=settings, timeout=600, check=True)

    def create_store(store: Path) -> None:
        (store / "policy.json").write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
        (store / "registries.conf").touch()
        # By default buildah would create /etc/cni on the machine.
        (store / "containers.conf").write_text(f'[network]\nnetwork_config_dir = "{store}/networks"\n')
        buildah(store, "pull", f"docker-archive:{base}")

    def make(directory: Path) -> None:
        wheels = [pip_index.probe_wheels(tools), *([pip_index.client_wheels(tools)] if target == "cli" else [])]
        with cache.lock("index"), ExitStack() as stack:  # builds take turns at its port
            with lab_network():
                stack.enter_context(pip_index.PipIndex(wheels))
            build_and_save(directory)

    def build_and_save(directory: Path) -> None:
        # The store outlives the lab, so that a change to the sources reuses the layer with the libraries.
        store = cache.entry("buildah", create_store, base_key)
        buildah(
            store,
            "bud",
            "--layers",
            "--pull-never",
            "--isolation=chroot",
            f"--build-arg=BASE_IMAGE={images.STOCK_IMAGE}",
            f"--build-arg=PIP_INDEX_URL={pip_index.URL}",
            f"--build-arg=PIP_TRUSTED_HOST={network.LAB_ADDRESS}",
            f"--tag={tag}",
            *([f"--target={target}"] if target else []),
            project,
        )
        buildah(store, "push", tag, f"docker-archive:{directory}/image.tar:{tag}")
        buildah(store, "rmi", "--prune")

    key = cache.digest(base_key, *(project / name for name in SOURCES[target]))
    return cache.entry("image-released" if release else f"image-{target or 'probe'}", make, key) / "image.tar"
