"""The demo cluster's waiting pods, each for another cause."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from gputop.sources.demo import build
from gputop.sources.demo.build import Obj, Units
from gputop.sources.demo.cluster import GPU, H100

_TOLERANT = [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]
_ON_H100 = {f"{GPU}.product": H100[f"{GPU}.product"]}
_TAINTED = "node(s) had untolerated taint(s)"
_UNSELECTED = "11 node(s) didn't match Pod's node affinity/selector"


def objects(now: datetime) -> Iterator[Obj]:
    def pod(full_name: str, asks: Units, minutes: int, owner: str, said: str | None, **more: Any) -> Obj:
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": said}
        return build.pod(
            full_name,
            None,
            {"cpu": 4, "memory": "16Gi", **asks},
            labels={"team": full_name.partition("/")[0]},
            owner=owner,
            created=now - timedelta(minutes=minutes),
            status={"conditions": [condition]} if said else None,
            **more,
        )

    def none_of_15(*reasons: str) -> str:
        return f"0/15 nodes are available: {', '.join(sorted((*reasons, '1 node(s) were unschedulable')))}."

    h100: dict[str, Any] = {"nodeSelector": _ON_H100, "tolerations": _TOLERANT}
    said = none_of_15(f"1 {_TAINTED}", _UNSELECTED, f"2 Insufficient {GPU}")
    yield pod("research/distill-7hq2m", {GPU: 4}, 190, "Job/distill", said, **h100)
    said = none_of_15(f"3 {_TAINTED}", f"11 Insufficient {GPU}s")
    yield pod("students/homework-0", {f"{GPU}s": 1}, 95, "StatefulSet/homework", said)
    said = none_of_15(f"3 {_TAINTED}", _UNSELECTED)
    yield pod("vision/export-k2v8d", {GPU: 1}, 41, "Job/export", said, nodeSelector=_ON_H100)
    said = none_of_15(f"1 {_TAINTED}", _UNSELECTED, "2 Insufficient memory")
    yield pod("vision/index-w5t9c", {GPU: 1, "memory": "500Gi"}, 17, "Job/index", said, **h100)
    gates = [{"name": "kueue.x-k8s.io/admission"}]
    yield pod("research/ablate-p3x6n", {GPU: 2}, 4, "Job/ablate", None, schedulingGates=gates, **h100)
