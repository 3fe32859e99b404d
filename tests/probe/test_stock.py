"""The stock image runs the client's zip, and nothing else."""

import configparser
import contextlib
import io
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import msgspec
import pytest
from packaging import specifiers

import gpu_probe
from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_status
from kubectl_gpu_top.core.facts import objects, snapshot
from kubectl_gpu_top.core.probe_runs import doctor_checks
from kubectl_gpu_top.probing import probe_spec, probe_zip
from tests.probe.node import source
from tests.sim import kubelet, nvml


def zipped(name, code):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as writer:
        writer.writestr(name, code)
    return content.getvalue()


def verdict(report):
    """`doctor`'s only row for such a node."""
    [check] = doctor_checks.check_probe(objects.Node(objects.Metadata(name="gpu-1")), snapshot.Probe(report=report))
    assert (check.check, check.status) == ("image", "failed")
    return f"{check.detail} | {check.remedy}"


def test_the_zip_fills_at_most_half_a_config_map():
    assert len(probe_zip.packed().content) < 512 * 1024


def repacked(changes):
    """The client's zip as another zlib or installer could make it, with some files replaced or added."""
    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(probe_zip.packed().content)) as reader, zipfile.ZipFile(content, "w") as writer:
        files = {name: reader.read(name) for name in reversed(reader.namelist())} | changes
        for name, data in files.items():
            writer.writestr(name, data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return content.getvalue()


def test_a_copy_with_windows_line_endings_and_macos_litter_has_the_same_hash_and_loader(tmp_path):
    copy = shutil.copytree(Path(gpu_probe.__file__).parent, tmp_path / "gpu_probe")
    for file in copy.rglob("*.py"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    (copy / "._wire.py").write_bytes(b"\0")
    script = (
        "from kubectl_gpu_top.probing import probe_spec as p; print(p.probe_zip.loader.__file__, p.stock_command())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert printed == f"{copy / 'loader.py'} {probe_spec.stock_command()}\n"


def test_the_same_code_runs_whatever_its_order_compression_and_licences(node):
    node.use_stock_image().write_bytes(repacked({"licenses/h2/LICENSE": b"other", "licenses/COPYING": b"new"}))
    node.install(nvml.Card(utilization=40))
    assert node.probe().sample.readings[0].utilization_percent == 40


@pytest.mark.parametrize("name", ["gpu_probe/zip_entry.py", "argparse.py"])
def test_a_changed_or_added_module_is_not_run(node, name):
    node.use_stock_image().write_bytes(repacked({name: b"raise SystemExit(9)"}))
    assert "its hash is not the one in the pod's spec" in verdict(node.probe())


@pytest.mark.parametrize("library", probe_zip.LIBRARIES)
def test_each_library_in_the_zip_is_pinned_to_the_version_that_the_manifests_were_made_with(library):
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    assert f"{library} =={metadata.version(library)}" in setup["options"]["install_requires"].splitlines()


def test_the_zip_has_every_licence_and_nothing_compiled():
    archive = zipfile.ZipFile(io.BytesIO(probe_zip.packed().content))
    others = {name for name in archive.namelist() if not name.endswith((".py", ".binpb"))}
    assert others == {
        f"licenses/{each}/LICENSE" for each in ("h2", "hpack", "hyperframe", "kubectl-gpu-top", "protobuf")
    }
    assert b"Redistribution and use in source and binary forms" in archive.read("pynvml.py")


@pytest.mark.parametrize("library", probe_zip.LIBRARIES)
def test_each_library_in_the_zip_supports_the_oldest_python_of_a_node(library):
    assert "3.10" in specifiers.SpecifierSet(metadata.metadata(library).get("Requires-Python", "")), "see setup.cfg"


def test_nothing_that_the_image_has_installed_or_set_is_used(node, tmp_path, monkeypatch):
    venv.create(tmp_path / "image", symlinks=True)
    [site] = tmp_path.glob("image/lib/*/site-packages")
    for name in ("grpc.py", "psutil.py", "pynvml.py", "h2.py", "google/__init__.py", "sitecustomize.py", "old.pth"):
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text("import os; os._exit(9)")
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "cpp")
    monkeypatch.chdir(site)
    node.use_stock_image()
    node.command[0] = tmp_path / "image/bin/python3"
    node.install(nvml.Card(utilization=40))
    with kubelet.serve(node.kubelet_root, [kubelet.pod("ml/a", "GPU-A")]):
        sample = node.probe().sample
    assert (sample.readings[0].utilization_percent, sample.holdings[0].pod) == (40, "a")


@pytest.mark.parametrize("module", ["sitecustomize.py", "gpu_probe/__init__.py", None])
def test_other_code_in_the_volume_is_not_run(node, tmp_path, module):
    volume = node.use_stock_image()
    volume.unlink()
    if module:
        volume.write_bytes(zipped(module, f"open({str(tmp_path / 'ran')!r}, 'w')"))
    assert "ConfigMap was not run: its hash is not the one in the pod's spec" in verdict(node.probe())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("python", ["", "del os.memfd_create"], ids=["usual", "built for an old glibc"])
def test_a_worker_that_starts_later_still_imports_the_bytes_that_were_checked(node, python):
    volume = node.use_stock_image()
    pretend(node, python)
    node.install(nvml.Card(faults={"nvmlDeviceGetPowerUsage": "crash"}))
    with contextlib.closing(node.follow("--duration=30", "--interval=0.1", "--stream")) as reports:
        assert source(next(reports), "nvml").detail == "crashed with SIGSEGV"
        volume.write_bytes(zipped("pynvml.py", "raise SystemExit"))
        node.install(nvml.Card())
        assert "ok" in (source(each, "nvml").status for each in reports)


def pretend(node, statement):
    """Makes this Python look like another, before the loader starts."""
    position = node.command.index("-c") + 1
    node.command[position] = f"import os, sys\n{statement}\n{node.command[position]}"


@pytest.mark.parametrize(
    ("python", "cause"),
    [
        ("sys.hexversion, sys.version_info = 0x030900F0, (3, 9)", "it has Python 3.9"),
        ("os.confstr = lambda _, real=os.confstr: real('unknown to musl')", "its C library is not glibc"),
        ("sys.modules['_ctypes'] = None", "its Python lacks the module _ctypes"),
    ],
)
def test_an_unfit_image_is_named_with_its_remedy(node, python, cause):
    node.use_stock_image()
    pretend(node, python)
    assert f"{cause} | Name an image with Python 3.10 or later and glibc" in verdict(node.probe())


def test_an_earlier_versions_failure_of_pip_still_reads():
    stored = (
        '{"probe_version":"0.1.0","sample":{"taken_at":1},"sources":[{"name":"pip","status":"failed","detail":"x"}]}'
    )
    report = msgspec.json.decode(stored, type=wire.Report)
    assert node_status.explain(report.sources[0]).reason == "pip: x"
