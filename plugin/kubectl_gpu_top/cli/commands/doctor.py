"""The command `doctor` checks whether probes can run in this cluster."""

from kubectl_gpu_top.cli import command, console, flags, notices, object_names, output, progress, sources
from kubectl_gpu_top.core.probe_runs import doctor_checks
from kubectl_gpu_top.render import doctor as doctor_rows


@command.define(
    "doctor",
    *output.table_flags(),
    *flags.NODE_SELECTION,
    *flags.CONNECTION,
    *flags.PROBE,
    *flags.unlisted(flags.EPHEMERAL),
    rows=output.Rows(doctor_rows.COLUMNS, object_names.CHECK),
    json_fields={"checks": list[doctor_checks.Check]},
)
def run(options: command.Options) -> int:
    """Check that probes can run in this cluster.

    It tries the connection, rights, admission, image, driver and kubelet's socket on one node of each kind. It says
    where each setting came from, prints the fix for each failure, and exits with 1 if there is any.

    Examples:
      # Check with the recorded settings
      kubectl gpu-top doctor

      # Check another image
      kubectl gpu-top doctor --image registry.example.com/gpu-probe:1
    """
    from kubectl_gpu_top.collect import doctor, once

    with progress.shown(0) as update:
        observer = once.Observer(update, console.warn, notices.announce)
        checks = doctor.examine(
            lambda: sources.connect(options.source.connection), options.source.selection, options.source.probe, observer
        )
    output.show(options.printing, doctor_rows.build(checks), sources.envelope(options.source, "probes"), [])
    return console.NO_RESULT if any(check.status == "failed" for check in checks) else console.COMPLETE
