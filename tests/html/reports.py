"""Reports that are built by hand, to give the manager's page something to show."""

from kubectl_gpu_top.core.answers.report import model


def item(name="train", **fields):
    usual = {"category": "waste", "severity": "warning", "namespace": "ml", "kind": "Job", "node": "node-1", "gpus": 1}
    usual |= {"hourly_cost": 4.0, "owner": "ml", "summary": "It holds a card and does no work on it."}
    return model.Item(name=name, **usual | fields)


def report(*items, unseen=(), **sums):
    parts = {"working": 60.0, "wasted": 0.0, "unheld": 0.0, "unknown": 0.0, "unpriced_gpus": 0} | sums
    total = sum(parts.values()) - parts["unpriced_gpus"]
    return model.Report(list(items), model.Totals(total=total, **parts), list(unseen), "USD")
