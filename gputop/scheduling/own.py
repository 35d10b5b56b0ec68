"""A cluster's own GPU pods as a sample of what will come, and what they could make of its free GPUs."""

from collections.abc import Sequence

from msgspec.structs import replace

from gputop.kube.node import Node
from gputop.kube.pod import Pod, Toleration
from gputop.kube.requests import amounts, pod_requests
from gputop.model import NodeInfo
from gputop.processors import Accountant
from gputop.processors.binding import unbound
from gputop.scheduling.catalog import Catalog, node_choice
from gputop.scheduling.fragmentation import Popularity, Shape, Split, gauges, in_cards, typical_shapes
from gputop.scheduling.predicates.identity import selects

_HOSTNAME = "kubernetes.io/hostname"


def own_pods(accountant: Accountant, infos: Sequence[NodeInfo]) -> tuple[list[Pod], Accountant]:
    """The pods that hold GPUs or wait for them, as new pods, and an accountant that knows their claims."""
    snapshot = accountant.snapshot
    running = [(held.pod, info.node) for info in infos for held in info.allocations]
    kinds = {(info.mode, *(resource.name for resource in info.resources)): info for info in infos}.values()
    unplaced = (pod for pod in snapshot.pods if not pod.spec.node_name)
    waiting = [pod for pod in unplaced if any(accountant.demand(pod, info) for info in kinds)]
    pods = [*(_free_to_move(pod, node) for pod, node in running), *waiting]
    # No more of a DaemonSet's pods will come to nodes that have one.
    pods = [pod for pod in pods if all(owner.kind != "DaemonSet" for owner in pod.metadata.owner_references)]
    pods, with_claims = unbound(pods, snapshot)
    return pods, accountant if with_claims is snapshot else Accountant(with_claims, accountant.resources)


def _free_to_move(pod: Pod, node: Node) -> Pod:
    """A running pod's tolerations are not kept, but it must have had those of its node's lasting taints."""
    spec = pod.spec
    if not node.spec.taints and _HOSTNAME not in spec.node_selector:
        return pod
    lasting = [taint for taint in node.spec.taints if taint.blocks and not taint.key.startswith("node.kubernetes.io/")]
    selector = {key: value for key, value in spec.node_selector.items() if key != _HOSTNAME}
    tolerations = tuple(Toleration(taint.key, "Equal", taint.value) for taint in lasting)
    return replace(pod, spec=replace(spec, node_selector=selector, tolerations=tolerations))


def free_by_use(accountant: Accountant, infos: Sequence[NodeInfo]) -> dict[str, Split]:
    """Each node's free GPUs, in cards. Nodes are left out where that is unknown; all, if no pod asks for a GPU.

    `infos` are all the cluster's nodes. As in the count of free GPUs, taints are no obstacle. Only the CPU of pods
    that were read counts as taken.
    """
    if not accountant.snapshot.pods_known:
        return {}
    pods, accountant = own_pods(accountant, infos)
    known = [info for info in infos if info.free_gpus is not None and (info.total_gpus != 0 or info.allocations)]
    selections: dict[bytes, frozenset[int]] = {}

    def closed(pod: Pod) -> frozenset[int]:
        if (key := node_choice(pod)) not in selections:
            selections[key] = frozenset(n for n, info in enumerate(known) if not selects(pod.spec, info.node))
        return selections[key]

    catalog = Catalog(accountant, known, closed)
    shapes = (Shape(_cpu_milli(pod), catalog.want(pod)) for pod in pods)
    typical = typical_shapes(shapes, Popularity(cpu_pods=False))
    if not typical:
        return {}
    splits = {}
    for info, stock, gauge in zip(known, catalog.stocks, gauges(catalog, typical), strict=True):
        if not info.free_gpus:
            splits[info.name] = in_cards([])
        elif stock:
            size = amounts(info.node.status.allocatable or info.node.status.capacity).get("cpu", 0)
            held = sum(map(_cpu_milli, accountant.snapshot.pods_on(info.node)))
            splits[info.name] = in_cards([gauge.split(stock, max(0, size - held))])
    return splits


def _cpu_milli(pod: Pod) -> int:
    return pod_requests(pod.spec).get("cpu", 0)
