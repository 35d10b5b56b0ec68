"""What a processor is, and the few steps that all of them take."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, ClassVar

import msgspec

from gputop.kube.meta import Object
from gputop.kube.node import Node
from gputop.kube.pod import Pod
from gputop.kube.requests import pod_requests
from gputop.model import Demand, NodeInfo, NodeType, known_sum
from gputop.processors import labels
from gputop.sources.snapshot import Reads, Snapshot

MOST_CARDS = 1024  # on one node; a larger count is a garbled one

Amount = Annotated[float, msgspec.Meta(ge=0, le=2**62)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Processor:
    """One way of handing out GPUs."""

    reads: ClassVar[Reads] = Reads()
    # If set, only nodes with a resource whose name starts so are put to it. Most nodes then skip most processors.
    resource_prefix: ClassVar[str] = ""

    def can_build_node(self, node: Node, snapshot: Snapshot) -> bool:
        raise NotImplementedError

    def build(self, node: Node, snapshot: Snapshot) -> NodeInfo:
        raise NotImplementedError

    def demand(self, pod: Pod, info: NodeInfo, snapshot: Snapshot) -> Demand | None:
        """What the pod would take on this node; None if it asks for none of the node's GPUs.

        This default serves every node where the scheduler only counts advertised units.
        """
        requests = pod_requests(pod.spec)
        asked = [resource for resource in info.resources if resource.name in requests]
        if not asked:
            return None
        return Demand(known_sum(None if r.gpus_each is None else r.gpus_each * requests[r.name] for r in asked))


def new_info(node: Node, node_type: NodeType, mode: str, vendor: str | None = "nvidia") -> NodeInfo:
    return NodeInfo(node, node_type, mode, vendor, labels.model(node, vendor), labels.memory_bytes(node, vendor))


@contextmanager
def annotation_of(holder: Object, key: str, info: NodeInfo) -> Iterator[None]:
    """Turns a failure to parse that annotation into a note on the node."""
    try:
        yield
    except (ValueError, msgspec.DecodeError, RecursionError):
        owner = f"pod {holder.full_name}" if holder.namespace else "the node"
        info.note("bad-annotation", f"cannot read the annotation {key} of {owner}")


def number(text: str) -> float:
    """A finite number that is not negative, else ValueError."""
    value = float(text)
    if not 0 <= value <= 2**62:
        raise ValueError(text)
    return value


def indexes(text: str, separator: str = ",") -> list[str]:
    return [str(int(index)) for index in text.split(separator) if index.strip()]
