from tests.history.conftest import WINDOW


def test_waste_names_the_idle_pods_of_one_namespace(gpu_top, url):
    arguments = ("waste", "--prometheus", url, *WINDOW, "-o", "name")
    assert gpu_top(*arguments).returncode == 2
    assert sorted(gpu_top(*arguments, "-n", "dev").stdout.split()) == ["pod/burst", "pod/notebook"]
