"""Describes the bundle in CycloneDX."""

from collections.abc import Mapping

from cyclonedx.model import HashAlgorithm, HashType, Property, bom, component, license
from cyclonedx.output import json as output
from packageurl import PackageURL
from packaging import metadata, utils

import gpu_probe
from scripts import bundle_image

NOT_COVERED = (
    "The base image's operating-system packages and Python interpreter, and code that a wheel vendors or links "
    "statically. Scan image/gpu-probe.tar for those."
)


def document(image: bundle_image.Image, wheels: Mapping[str, metadata.RawMetadata], digests: Mapping[str, str]) -> str:
    """Returns the CycloneDX document. `digests` holds the SHA-256 of each file, by its path in the bundle."""
    parts = [_container(image)]
    for name, wheel in wheels.items():
        library = _library(wheel, f"wheels/{name}")
        library.hashes.add(_sha256(digests[f"wheels/{name}"]))
        parts.append(library)
    bundle = component.Component(
        name="gpu-top-bundle", version=gpu_probe.__version__, type=component.ComponentType.APPLICATION, bom_ref="bundle"
    )
    about = bom.BomMetaData(component=bundle, properties=[Property(name="gpu-top:not-covered", value=NOT_COVERED)])
    result = bom.Bom(metadata=about, components=parts)
    result.register_dependency(bundle, parts)
    return output.JsonV1Dot6(result).output_as_string(indent=2) + "\n"


def _container(image: bundle_image.Image) -> component.Component:
    return component.Component(
        type=component.ComponentType.CONTAINER,
        name=image.name,
        version=image.digest,
        description=f"The probe, for {image.platform}. The digest is the image ID.",
        bom_ref="image/gpu-probe.tar",
        hashes=[_sha256(image.digest.removeprefix("sha256:"))],
        components=[_library(package, f"image/{package['name']}@{package['version']}") for package in image.libraries],
    )


def _library(package: metadata.RawMetadata, reference: str) -> component.Component:
    name = utils.canonicalize_name(package["name"])
    library = component.Component(
        name=name,
        version=package["version"],
        purl=PackageURL("pypi", None, name, package["version"]),
        bom_ref=reference,
    )
    if expression := package.get("license_expression"):
        library.licenses.add(license.LicenseExpression(expression))
    else:
        library.licenses.update(license.DisjunctiveLicense(name=title) for title in _license_names(package))
    return library


def _license_names(package: metadata.RawMetadata) -> list[str]:
    """Returns the licences in older metadata, which has a name, or the whole text, or only classifiers."""
    stated = package.get("license", "").strip()
    if stated and "\n" not in stated:
        return [stated]
    return [line.rpartition(" :: ")[2] for line in package.get("classifiers", []) if line.startswith("License :: ")]


def _sha256(digest: str) -> HashType:
    return HashType(alg=HashAlgorithm.SHA_256, content=digest)
