from tests.probing.conftest import clock, cluster, run  # noqa: F401
