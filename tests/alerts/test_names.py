"""Runs about different names keep their alerts apart."""


def test_a_named_run_neither_silences_nor_resolves_another_runs_alerts(gpu_top, hook):
    def posts(*names):
        hook.bodies.clear()
        gpu_top("waste", *names, "--demo", "--webhook", hook.url, "--state", "state.json")
        return len(hook.bodies)

    runs = [(), ("sts/jupyter",), ("job/distill",)]
    assert [posts(*names) for names in runs * 2] == [1, 1, 1, 0, 0, 0]
