"""What a command would post, without a webhook."""

from kubectl_gpu_top.core.answers import audit
from kubectl_gpu_top.core.answers.alerts import memory, notices
from kubectl_gpu_top.core.facts import cluster
from tests.core import build


def run(found, before=None):
    return memory.Run(before or memory.Memory(records={}), found, build.NOW, None, lambda _: True)


def subjects(found, before=None):
    return [
        subject for entry in run(found, before).news(waits=False) for notice in entry for subject in notice.subjects
    ]


def notices_of(facts, least):
    whole = cluster.Cluster(facts)
    return notices.Maker(whole).of_findings(audit.run(whole), least)


def findings(facts, least, after=None):
    """The findings that `audit` posts, where those of the snapshot `after` were posted before."""
    earlier = run(notices_of(after, least) if after else [])
    earlier.mark_delivered(earlier.news(waits=False), [])
    return subjects(notices_of(facts, least), earlier.memory)
