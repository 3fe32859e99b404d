"""A site with no route out gets the bundle and nothing else, and types the commands of its INSTALL.md."""

import configparser
import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.e2e import steps
from tests.lab import LAB_ADDRESS, cache
from tests.lab.errors import output_of
from tests.lab.registry import Registry

# pip may take nothing from this machine's settings.
BARE_PIP = {name: None for name in os.environ if name.startswith("PIP_")} | {"PIP_CONFIG_FILE": os.devnull}
BUILD_SECONDS = 600


class Site:
    """An unpacked bundle, and a shell that keeps its variables from one step to the next."""

    def __init__(self, lab, root):
        self.root = root
        self._lab = lab
        path = [lab.tools.kubernetes / "bin", Path(sys.base_prefix, "bin"), os.defpath]
        self.variables = {"PATH": ":".join(map(str, path)), "PYTHONPATH": None, "PIP_COMPILE": "0", **BARE_PIP}

    def commands(self, heading):
        section = (self.root / "INSTALL.md").read_text().split(f"\n## {heading}\n")[1]
        return re.search(r"```sh\n(.*?)\n```", section, re.DOTALL)[1]

    def type(self, commands, on=None, env=None, check=True):
        """Returns the result, and the variables that a user's shell would have afterwards."""
        kept = self.root.parent / "variables"
        script = f'cd "$1"\n{commands}\nprintf "%s\\n" "$PATH" "$GPU_TOP_IMAGE" > "$2"'
        variables = {} if on else self.variables
        result = (on or self._lab.lasting).run(
            "sh", "-ec", script, "sh", self.root, kept, env=variables | (env or {}), check=check, timeout=BUILD_SECONDS
        )
        return result, dict(zip(("PATH", "GPU_TOP_IMAGE"), kept.read_text().splitlines(), strict=True))

    def follow(self, heading, **options):
        return self.type(self.commands(heading), **options)


def dependencies():
    setup = configparser.ConfigParser()
    setup.read(cache.PROJECT / "setup.cfg")
    wanted = setup["options"]["install_requires"].strip().splitlines()
    download = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", *wanted]
    return cache.entry(
        "wheels-bundle", lambda to: output_of(*download, "--dest", to), cache.digest(sys.version, *wanted)
    )


def prepare(lab, home):
    command = [sys.executable, "-m", "scripts.bundle", "--image-archive", lab.build_image(), "--output-dir", home]
    offline = BARE_PIP | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": dependencies()}
    archive = lab.lasting.run(
        *command, env=offline, cwd=cache.PROJECT, check=True, timeout=BUILD_SECONDS
    ).stdout.strip()
    output_of("tar", "--extract", "--file", archive, "--directory", home)
    site = Site(lab, Path(archive.removesuffix(".tar.gz")))

    listed = {line.split()[1] for line in (site.root / "SHA256SUMS").read_text().splitlines()}
    files = {str(path.relative_to(site.root)): path for path in site.root.rglob("*") if path.is_file()}
    assert set(files) == {*listed, "SHA256SUMS"}
    for name, path in files.items():
        content = path.read_bytes()
        assert not [word for word in (f"{cache.PROJECT}/", str(home), LAB_ADDRESS) if word.encode() in content], name
    site.follow("Check the files")
    site.variables |= site.follow("Install the client")[1]
    return site


@pytest.fixture
def site(prepared):
    return prepared


def test_the_archive_alone_is_enough_to_run_an_audit(lab, site, request):
    (card,) = steps.equip(lab, "gpu-1", count=1)["gpu-1"]
    steps.work(lab, "dev/intruder", "gpu-1", f"{card.uuid}:5000:30", resources={})
    node, image = lab.node("gpu-1"), site.variables["GPU_TOP_IMAGE"]
    assert image not in node.run("ctr", "--namespace=k8s.io", "images", "list", "--quiet", check=True).stdout
    request.addfinalizer(lambda: steps.remove_policy(lab))
    lab.kubectl("delete", "role", "gpu-top-prober", "--namespace=gpu-top")

    site.follow("Load the image on each GPU node", on=node)
    site.follow("Prepare the cluster")
    lab.wait_for(lambda: steps.policy_refuses_strangers(lab), "the policy to take effect")
    audit, _ = site.follow("Run", env={"KUBECONFIG": lab.kubeconfig_for("olga", ["gpu-top:operators"])})

    assert "ungranted-use" in audit.stdout
    assert "intruder" in audit.stdout
    module = "python3 -c 'import kubectl_gpu_top as client; print(client.__file__)'"
    locations = site.type(f"command -v kubectl-gpu_top; {module}")[0].stdout.splitlines()
    assert [Path(each).is_relative_to(site.root / "client") for each in locations] == [True, True]
    parts = json.loads((site.root / "sbom.cdx.json").read_text())["components"]
    (digest,) = (part["version"] for part in parts if part["type"] == "container")
    assert digest in node.run("ctr", "--namespace=k8s.io", "images", "list", "--quiet").stdout.split()
    steps.assert_nothing_is_left(lab)


def test_a_private_registry_serves_the_image_only_with_the_pull_secret(lab, site, tmp_path, request):
    steps.mark(lab, "gpu-2")
    registry = Registry(lab, lab.node("gpu-3"), tmp_path)
    account = {"REGISTRY": registry.host, "REGISTRY_USER": registry.user, "REGISTRY_PASSWORD": registry.password}
    _, shell = site.follow("Or push it to your registry", on=lab.node("gpu-3"), env=registry.environment | account)
    pushed = {"GPU_TOP_IMAGE": shell["GPU_TOP_IMAGE"]}
    request.addfinalizer(lambda: steps.remove_policy(lab))
    site.follow("Prepare the cluster", env=pushed)

    refused, _ = site.follow("Run", env=pushed, check=False)

    assert refused.returncode == 1
    assert f"can't pull {registry.host}/gpu-probe:" in refused.stderr
    assert re.search("no basic auth credentials|401", refused.stderr), refused.stderr
    assert "pass --image-pull-secret for a private registry" in refused.stderr

    request.addfinalizer(lambda: lab.run("kubectl", "delete", "secret", "gpu-probe-pull", "--namespace=gpu-top"))
    site.follow("Add a pull secret", env=pushed)
    audit, _ = site.type(f"{site.commands('Run')} -o json", env=pushed)

    assert steps.statuses(json.loads(audit.stdout)) == {"gpu-2": "ok"}
    steps.assert_nothing_is_left(lab)
