"""`gputop pods`."""

from collections.abc import Callable, Sequence
from datetime import datetime

from gputop.kube.workload import workload
from gputop.model import known_sum
from gputop.render import cells
from gputop.render.cells import NONE, UNKNOWN, YELLOW, Cell, Colored, number, rounded, word
from gputop.render.table import Style, columns
from gputop.render.view import Document, View, rows_of
from gputop.reports.holders import Holder, HolderGroup, is_placeholder

_KEYS = (
    *("namespace", "name", "node", "status", "workload", "model", "mode", "allocatedGPUs", "requestGPUs"),
    *("devices", "createdAt", "priority", "preemptible", "placeholder"),
)


def pods_view(holders: Sequence[Holder], now: datetime) -> View:
    return View(
        lambda style: _lines(holders, now, style),
        lambda: {"pods": list(map(_entry, holders))},
        lambda: rows_of(map(_entry, holders), _KEYS),
    )


def groups_view(groups: Sequence[HolderGroup], by: str) -> View:
    entries = [{"name": g.name, "podCount": g.pod_count, "allocatedGPUs": rounded(g.gpus)} for g in groups]
    total = known_sum(group.gpus for group in groups)

    def lines(style: Style) -> list[str]:
        missing = UNKNOWN if by == "model" else NONE
        rows = [[word(g.name, missing), str(g.pod_count), number(g.gpus), cells.percent(g.gpus, total)] for g in groups]
        header = [by.removeprefix("label:").rpartition("/")[2].upper(), "PODS", "GPUS", "SHARE"]
        return columns(header, rows, style) + _total(sum(group.pod_count for group in groups), total, style)

    return View(lines, lambda: {"groups": entries}, lambda: rows_of(entries, ("name", "podCount", "allocatedGPUs")))


def _entry(holder: Holder) -> Document:
    pod, allocation, created = holder.pod, holder.allocation, holder.pod.metadata.creation_timestamp
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "node": pod.spec.node_name,
        "status": allocation.status,
        "workload": workload(pod),
        "model": holder.model,
        "mode": holder.info and holder.info.mode,
        "allocatedGPUs": rounded(allocation.gpus),
        "requestGPUs": allocation.units,
        "devices": allocation.devices,
        "createdAt": created and created.isoformat().replace("+00:00", "Z"),
        "priority": pod.spec.priority,
        "preemptible": holder.preemptible,
        "placeholder": is_placeholder(pod),
    }


def _lines(holders: Sequence[Holder], now: datetime, style: Style) -> list[str]:
    shown: dict[str, Callable[[Holder], Cell]] = {
        "NAMESPACE": lambda holder: holder.pod.namespace,
        "NAME": lambda holder: holder.pod.name,
        "NODE": lambda holder: holder.pod.spec.node_name,
        "STATUS": lambda holder: Colored(status := holder.allocation.status, None if status == "Running" else YELLOW),
        "MODEL": lambda holder: word(holder.model),
        "GPUS": lambda holder: number(holder.allocation.gpus),
        "DEVICES": lambda holder: ",".join(holder.allocation.devices) or UNKNOWN,
        "AGE": lambda holder: cells.age(holder.pod.metadata.creation_timestamp, now),
        "WORKLOAD": lambda holder: word(workload(holder.pod)),
    }
    if any(holder.allocation.gpus is None for holder in holders):
        shown["REQUESTED"] = lambda holder: str(holder.allocation.units)
    if any(map(_marks, holders)):
        shown["MARKS"] = lambda holder: _marks(holder) or NONE
    rows = [[cell(holder) for cell in shown.values()] for holder in holders]
    total = known_sum(holder.allocation.gpus for holder in holders)
    return columns(list(shown), rows, style) + _total(len(holders), total, style)


def _marks(holder: Holder) -> str:
    marks = {"preemptible": holder.preemptible, "placeholder": is_placeholder(holder.pod)}
    return ",".join(mark for mark, applies in marks.items() if applies)


def _total(pods: int, gpus: float | None, style: Style) -> list[str]:
    held = "an unknown number of GPUs" if gpus is None else cells.plural(gpus, "GPU")
    return (
        ["", f"{cells.plural(pods, 'pod')} {'holds' if pods == 1 else 'hold'} {held}"] if style.headers and pods else []
    )
