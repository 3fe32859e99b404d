"""Builds what derives from the source: generated files, release artefacts and the air-gap bundle."""
