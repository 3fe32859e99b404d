import pytest

from kubectl_gpu_top.files.prices import price_file


@pytest.fixture
def load_prices(tmp_path):
    def run(text, encoding="utf-8"):
        (tmp_path / "prices").write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return price_file.load(str(tmp_path / "prices"))

    return run
