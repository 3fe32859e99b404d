"""The parts of the air-gap bundle that need no cluster."""

import hashlib
import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import click
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from scripts import bundle, bundle_image, bundle_sbom, bundle_wheels

ROOT = Path(__file__).parents[2]
SITE = "usr/local/lib/python3.12/site-packages"


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def library(name, version):
    return {f"{SITE}/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n".encode()}


def saved_image(*layers, module="gpu_probe", step=""):
    config = {
        "os": "linux",
        "architecture": "arm64",
        "config": {"Entrypoint": ["python3", "-m", module]},
        "history": [{"created_by": step}],
    }
    named = {f"{number}/layer.tar": tar(files) for number, files in enumerate(layers)}
    manifest = [{"Config": "config.json", "RepoTags": ["builder.example/x:1"], "Layers": list(named)}]
    return tar({"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode(), **named})


def repack(tmp_path, content):
    (tmp_path / "in.tar").write_bytes(content)
    return bundle_image.repack(tmp_path / "in.tar", tmp_path / "out.tar", "localhost/gpu-probe:1")


def test_the_image_keeps_neither_its_old_tag_nor_the_index_that_it_was_built_from(tmp_path):
    step = "RUN |2 PIP_INDEX_URL=https://ada:secret@mirror.example/simple PIP_TRUSTED_HOST=mirror.example /bin/sh -c x"

    image = repack(tmp_path, saved_image({}, step=step))

    assert b".example" not in (tmp_path / "out.tar").read_bytes()
    with tarfile.open(tmp_path / "out.tar") as archive:
        (entry,) = json.load(archive.extractfile("manifest.json"))
        config = archive.extractfile(entry["Config"]).read()
    assert (image.digest, image.platform) == (f"sha256:{hashlib.sha256(config).hexdigest()}", "linux/arm64")
    assert json.loads(config)["history"] == [{"created_by": "RUN |2 PIP_INDEX_URL= PIP_TRUSTED_HOST= /bin/sh -c x"}]


def test_the_sbom_is_valid_and_lists_what_is_left_after_the_last_layer(tmp_path):
    upgrade = {f"{SITE}/.wh.psutil-5.dist-info": b"", **library("psutil", "7")}
    image = repack(tmp_path, saved_image(library("psutil", "5") | library("pip", "25"), upgrade))
    wheels = {
        "a.whl": {"name": "PyYAML", "version": "6", "license": "MIT"},
        "b.whl": {"name": "psutil", "version": "7", "license_expression": "BSD-3-Clause"},
    }

    text = bundle_sbom.document(image, wheels, {f"wheels/{name}": "0" * 64 for name in wheels})

    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    container, *client = json.loads(text)["components"]
    assert [each["purl"] for each in container["components"]] == ["pkg:pypi/pip@25", "pkg:pypi/psutil@7"]
    assert [each["purl"] for each in client] == ["pkg:pypi/psutil@7", "pkg:pypi/pyyaml@6"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        pytest.param(b"text", "not a complete archive", id="no archive"),
        pytest.param(tar({"index.json": b"{}"}), "skopeo copy", id="OCI layout only"),
        pytest.param(saved_image(library("pip", "25"))[:3000], "not a complete archive", id="cut off"),
        pytest.param(saved_image({}, module="kubectl_gpu_top"), "not the probe image", id="the client's image"),
    ],
)
def test_a_wrong_image_archive_is_refused(tmp_path, content, complaint):
    with pytest.raises(click.ClickException, match=complaint):
        repack(tmp_path, content)


@pytest.mark.parametrize(
    ("python", "platform", "expected"),
    [
        ("3.12", "macosx_14_0_arm64", {"pysocks"}),
        ("3.10", "manylinux2014_x86_64", {"pysocks", "backport>=1"}),
        ("3.12", "win_amd64", {"pysocks", "colorama"}),
    ],
)
def test_dependencies_are_judged_by_the_target_not_by_this_machine(python, platform, expected):
    needs = ["urllib3[socks]", "backport>=1; python_version < '3.11'", "colorama; os_name == 'nt'", "x; extra == 'dev'"]
    wheels = [
        {"name": "kubectl_gpu_top", "version": "1", "requires_dist": needs},
        {"name": "urllib3", "version": "2", "requires_dist": ["pysocks; extra == 'socks'"]},
    ]
    assert bundle_wheels.lacking(wheels, bundle_wheels.target(python, platform)) == expected


def test_without_a_builder_the_error_says_why_and_names_the_way_round(tmp_path, clean_environment):
    docker = tmp_path / "docker"
    docker.write_text("#!/bin/sh\necho Cannot connect to the daemon >&2\nexit 1\n")
    docker.chmod(0o755)
    command = [sys.executable, "-m", "scripts.bundle", "--output-dir", tmp_path / "dist"]
    environment = clean_environment | {"PATH": str(tmp_path)}

    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)

    assert result.returncode == 1
    assert "docker: Cannot connect to the daemon\n  podman: not installed\n  buildah: not installed" in result.stderr
    assert "--image-archive" in result.stderr
    assert not (tmp_path / "dist").exists()


def test_a_failure_while_packing_leaves_the_earlier_archive(tmp_path):
    earlier = tmp_path / "bundle.tar.gz"
    earlier.write_text("earlier")
    with pytest.raises(FileNotFoundError):
        bundle.pack(tmp_path / "absent", earlier)
    assert (list(tmp_path.iterdir()), earlier.read_text()) == ([earlier], "earlier")
