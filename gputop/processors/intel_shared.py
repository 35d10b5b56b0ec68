"""Intel's device plugin with `-shared-dev-num`, which shows only as more units than the labels count cards."""

from gputop.kube.node import Node
from gputop.model import NodeInfo, NodeType
from gputop.processors import labels
from gputop.processors.base import Processor, new_info
from gputop.processors.counted import Pool, count
from gputop.sources.snapshot import Snapshot

_RESOURCES = ("gpu.intel.com/i915", "gpu.intel.com/xe")


class IntelShared(Processor):
    def can_build_node(self, node: Node, snapshot: Snapshot) -> bool:
        slots = sum(map(node.capacity, _RESOURCES))
        return slots > 1 and slots > (_cards(node) or slots)

    def build(self, node: Node, snapshot: Snapshot) -> NodeInfo:
        info = new_info(node, NodeType.SHARE, "time-slicing", "intel")
        cards, slots = _cards(node) or 1, sum(map(node.capacity, _RESOURCES))
        each = None if slots % cards else cards / slots
        if each is None:
            info.note("uneven-replicas", f"{slots} slots do not divide among the {cards} cards that the labels count")
        return count(info, [Pool(name, each) for name in _RESOURCES if node.capacity(name)], snapshot, cards)


def _cards(node: Node) -> int | None:
    listed = node.label("gpu.intel.com/cards")
    return labels.card_count(node, "intel") or (len(listed.split(".")) if listed else None)
