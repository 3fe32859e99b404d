import json
import os
import shutil
import signal

from tests.e2e import steps
from tests.lab import PROBE_IMAGE, STOCK_IMAGE
from tests.release import built
from tests.sim import nvml


def prepare(_lab, directory):
    return built.executable(directory)


def test_the_executable_probes_through_kubectl_without_python_and_cleans_up(prepared, lab, tmp_path, request):
    executable = prepared

    def start(*arguments):
        bare = ["env", "-i", f"PATH={executable.parent}", f"KUBECONFIG={lab.kubeconfig}", f"TMPDIR={tmp_path}"]
        return lab.popen(*bare, "kubectl", "gpu-top", *arguments, start_new_session=True)

    shutil.copy(lab.tools.kubernetes / "bin/kubectl", executable.parent)
    steps.mark(lab, "gpu-1")
    for flags in ([], ["--stock-image", STOCK_IMAGE]):
        client = start("-o", "json", *flags)
        stdout, stderr = client.communicate(timeout=120)
        assert client.returncode == 0, stderr
        assert steps.statuses(json.loads(stdout)) == {"gpu-1": "ok"}
        steps.assert_nothing_is_left(lab)

    if lab.tools.version >= (1, 30):  # a policy that pip's installation printed admits the executable's code too
        request.addfinalizer(lambda: steps.remove_policy(lab))
        lab.kubectl("apply", "-f-", input=lab.kubectl("gpu-top", "manifests"))
        lab.wait_for(lambda: steps.policy_refuses_strangers(lab), "the policy to take effect")
        client = start()
        assert (client.communicate(timeout=120)[1], client.returncode) == ("", 0)
        steps.assert_nothing_is_left(lab)
        steps.remove_policy(lab)

    lab.node("gpu-1").install_driver(nvml.Driver(faults={"nvmlInit": "hang"}))
    # A terminal sends Ctrl-C to the whole group, so it arrives directly and through the bootloader.
    for send, number, flags, configmaps in (
        (os.kill, signal.SIGTERM, [], 0),
        (os.killpg, signal.SIGINT, ["--stock-image", STOCK_IMAGE], 1),
    ):
        client = start(*flags)
        (container,) = steps.running_probe(lab, "gpu-1")["spec"]["containers"]
        assert (container["image"] == PROBE_IMAGE, len(steps.ours(lab, "configmaps"))) == (not configmaps, configmaps)
        send(client.pid, number)
        _, stderr = client.communicate(timeout=30)
        assert (client.returncode, stderr) == (128 + number, "Interrupted.\n")
        steps.assert_nothing_is_left(lab)
    assert not list(tmp_path.iterdir())
