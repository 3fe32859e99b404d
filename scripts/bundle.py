"""Writes one archive with all that a site without internet access needs."""

import gzip
import hashlib
import shutil
import tarfile
import tempfile
from pathlib import Path

import click

import gpu_probe
from scripts import bundle_builders, bundle_image, bundle_sbom, bundle_wheels

PROJECT = Path(__file__).resolve().parents[1]
# A node that lacks an image of this name fails to pull it. Without a host, it would ask a public registry.
IMAGE = f"localhost/gpu-probe:{gpu_probe.__version__}"
INSTRUCTIONS_HEADING = "\n## Install from the archive\n"


@click.command(help=__doc__)
@click.option("--builder", type=click.Choice(bundle_builders.BUILDERS), help="The default is the first that works.")
@click.option("--base-image", metavar="IMAGE", help="Any image with glibc and Python 3.10 or later.")
@click.option("--image-platform", metavar="OS/ARCH", help="The GPU nodes' platform, if not the builder's.")
@click.option(
    "--image-archive",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Take the probe image from this output of `docker save`, and build none.",
)
@click.option("--python-version", metavar="3.N", help="The client's Python, if not this one.")
@click.option("--platform", metavar="TAG", help="The client's platform as in a wheel's name, if not this machine's.")
@click.option(
    "--output-dir", type=click.Path(file_okay=False, path_type=Path), default=PROJECT / "dist", help="Default: dist/."
)
def main(
    builder: str | None,
    base_image: str | None,
    image_platform: str | None,
    image_archive: Path | None,
    python_version: str | None,
    platform: str | None,
    output_dir: Path,
) -> None:
    if image_archive and (builder or base_image or image_platform):
        raise click.UsageError("--image-archive builds nothing: leave out --builder, --base-image, --image-platform.")
    target = bundle_wheels.target(python_version, platform)
    name = f"gpu-top-bundle-{gpu_probe.__version__}-py{target.python_version}-{target.label}"
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if not image_archive:
                image_archive = Path(scratch, "built.tar")
                program = bundle_builders.choose(builder)
                click.echo(f"Building the probe image with {program}", err=True)
                bundle_builders.build(program, PROJECT, IMAGE, image_archive, base_image, image_platform)
            assemble(Path(scratch, name), image_archive, target)
            pack(Path(scratch, name), output_dir / f"{name}.tar.gz")
    except OSError as error:
        raise click.ClickException(f"can't write the bundle: {error}") from error
    click.echo(output_dir / f"{name}.tar.gz")


def assemble(root: Path, image_archive: Path, target: bundle_wheels.Target) -> None:
    """Fills the directory that will be packed."""
    (root / "image").mkdir(parents=True)
    image = bundle_image.repack(image_archive, root / "image/gpu-probe.tar", IMAGE)
    (root / "image/name").write_text(f"{IMAGE}\n")
    click.echo(f"Collecting the client's wheels for Python {target.python_version} on {target.label}", err=True)
    wheels = bundle_wheels.collect(root / "wheels", target)
    shutil.copytree(PROJECT / "manifests", root / "manifests")
    shutil.copy(PROJECT / "LICENSE", root)
    (root / "INSTALL.md").write_text(instructions(image, target), encoding="utf-8")
    digests = {path.relative_to(root).as_posix(): _sha256(path) for path in root.rglob("*") if path.is_file()}
    (root / "sbom.cdx.json").write_text(bundle_sbom.document(image, wheels, digests), encoding="utf-8")
    digests["sbom.cdx.json"] = _sha256(root / "sbom.cdx.json")
    (root / "SHA256SUMS").write_text("".join(f"{digests[name]}  {name}\n" for name in sorted(digests)))


def instructions(image: bundle_image.Image, target: bundle_wheels.Target) -> str:
    """Returns INSTALL.md, whose steps come from docs/install.md."""
    _, section = (PROJECT / "docs/install.md").read_text(encoding="utf-8").split(INSTRUCTIONS_HEADING)
    steps = section.partition("\n## ")[0].replace("\n### ", "\n## ")
    return (
        f"# kubectl gpu-top {gpu_probe.__version__} without internet access\n\n"
        f"The image is for {image.platform} nodes. The wheels are for Python {target.python_version} on "
        f"{target.label}.\n{steps}"
    )


def pack(root: Path, destination: Path) -> None:
    """Writes the archive. An earlier one stays in place until the new one is complete."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".bundle-") as scratch:
        draft = Path(scratch, destination.name)
        # tarfile's own level, 9, takes several times as long to save about 1%.
        with gzip.open(draft, "wb", compresslevel=6) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(root, root.name, filter=_anonymous)
        draft.replace(destination)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Drops the builder's user and file modes from a member."""
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.isdir() else 0o644
    return member


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


if __name__ == "__main__":
    main(prog_name="python -m scripts.bundle")
