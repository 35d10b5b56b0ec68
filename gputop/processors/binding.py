"""The processors in reverse: what each scheduler would write on a pod to record the cards that it was given."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from gputop.kube import dra
from gputop.kube.meta import Metadata
from gputop.kube.node import Node
from gputop.kube.pod import ClaimStatus, Pod, PodClaim, PodStatus
from gputop.kube.quantity import MIB
from gputop.kube.requests import pod_requests
from gputop.model import Device, NodeInfo, Share
from gputop.processors import READS, alibaba, hami, kai, koordinator, milli, topology, vgpu, volcano_share, volcano_vgpu
from gputop.processors.dra.cards import Card, group_cards
from gputop.processors.dra.inventory import CLAIMS, SLICES, TEMPLATES, inventory
from gputop.processors.spelling import FROM_TRACE, respelled
from gputop.sources.snapshot import Kind, Snapshot


class Grant(NamedTuple):
    position: int  # of the card, among the node's
    share: Share
    part: str | None = None


Records = dict[str, str]
_Cards = Sequence[tuple[Device, Share]]

_RECORDS = frozenset(
    (
        *(alibaba._MEMORY_BY_CARD, alibaba._CORES_BY_CARD, alibaba._INDEX, alibaba._UNITS),
        *(*hami._DIALECT.allocated, hami._MIG, *volcano_vgpu._DIALECT.allocated, volcano_share._INDEX),
        *(koordinator._ALLOCATED, kai._UUID, milli.INDEX, topology._GROUP, topology._VISIBLE),
    )
)
_ASKING = (READS.annotations | READS.marks | {FROM_TRACE}) - _RECORDS


def asking(pod: Pod) -> tuple[tuple[str, str], ...]:
    """The annotations and labels by which the pod asks for GPUs."""
    found = sorted(item for item in pod.annotations.items() if item[0] in _ASKING)
    return (*found, (alibaba._CARDS, pod.labels[alibaba._CARDS])) if alibaba._CARDS in pod.labels else tuple(found)


def unbound(pods: Iterable[Pod], snapshot: Snapshot) -> tuple[list[Pod], Snapshot]:
    """The pods as they were submitted, and a snapshot with templates for their claims, so that copies get their own."""
    templates: dict[tuple[str, str], dra.ResourceClaimTemplate] = {}

    def templated(pod: Pod, entry: PodClaim) -> PodClaim:
        made = {status.name: status.resource_claim_name for status in pod.status.resource_claim_statuses}
        claim = snapshot.find(CLAIMS, entry.resource_claim_name or made.get(entry.name, ""), pod.namespace)
        if claim is None:
            return entry
        name = "claim-" + hashlib.sha256(msgspec.json.encode(claim.spec)).hexdigest()[:12]
        template = dra.ResourceClaimTemplate(Metadata(name, pod.namespace), dra.TemplateSpec(claim.spec))
        templates[template.key] = template
        return PodClaim(entry.name, resource_claim_template_name=name)

    fresh = []
    for pod in pods:
        labels = {key: value for key, value in pod.labels.items() if key.partition("/")[0] != kai._GROUP}
        annotations = {key: value for key, value in pod.annotations.items() if key not in _RECORDS}
        claims = tuple(templated(pod, entry) for entry in pod.spec.resource_claims)
        metadata = replace(pod.metadata, labels=labels, annotations=annotations, uid="", deletion_timestamp=None)
        fresh.append(Pod(metadata, replace(pod.spec, node_name="", resource_claims=claims, scheduling_gates=())))
    if templates:
        kept = {template.key: template for template in snapshot.all(TEMPLATES)}
        snapshot = snapshot.with_objects(TEMPLATES, (kept | templates).values())
    return fresh, snapshot


def parted_share(device: Device) -> float:
    """How much of a card its held parts take."""
    if not any(map(device.has_room_for, device.parts)):
        return 1
    used = {name: sum(part.consumes.get(name, 0) for part in device.parts if part.held) for name in device.counters}
    totals = {name: left + used[name] for name, left in device.counters.items()}
    return min(1, max(Card(device, {}, {}, totals).shares_of(used).values(), default=1))


class Binder:
    """Binds pods to a snapshot's nodes. `claims` gathers the DRA claims that they then hold."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._taken: Counter[str] = Counter()  # cards given out on each topology node
        self.claims: list[dra.ResourceClaim] = []

    def bind(self, pod: Pod, info: NodeInfo, grants: Sequence[Grant]) -> Pod:
        pod = respelled(pod, info)
        labels: Records = {}
        annotations: Records = {}
        status, claims = PodStatus("Running", start_time=self._snapshot.taken_at), pod.spec.resource_claims
        if info.mode == "topology":
            annotations = self._topology(pod, info)
        elif grants and info.mode in _RECORDERS:
            annotations = _RECORDERS[info.mode](pod, info, [(info.devices[g.position], g.share) for g in grants])
        elif grants and info.mode in ("kai", "exclusive") and kai.is_fraction(pod):
            groups = [(info.devices[g.position].id if info.mode == "kai" else "") or _group(info, g) for g in grants]
            labels = {f"{kai._GROUP}/{group}": group for group in groups}
        elif grants and info.mode == "dra" and (claims or not any(map(info.node.capacity, _extended(pod)))):
            name = self._claim(pod, info, grants)
            status = status if claims else replace(status, extended_resource_claim_status=ClaimStatus(name))
            claims = (PodClaim("gpus", name),) if claims else ()
        kept = {key: value for key, value in pod.annotations.items() if key not in _RECORDS and key != FROM_TRACE}
        metadata = replace(pod.metadata, labels=pod.labels | labels, annotations=kept | annotations)
        return Pod(metadata, replace(pod.spec, node_name=info.name, resource_claims=claims), status)

    def _topology(self, pod: Pod, info: NodeInfo) -> Records:
        idle = [device.id for device in info.devices if device.offered and device.allocated == 0]
        first, count = self._taken[info.name], pod_requests(pod.spec).get(topology._RESOURCE, 0)
        self._taken[info.name] += count
        ids = ",".join(idle[first : first + count])
        return {topology._GROUP: ids, topology._VISIBLE: ids} if ids else {}

    def _claim(self, pod: Pod, info: NodeInfo, grants: Sequence[Grant]) -> str:
        cards = {card.device.id: card for card in group_cards(self._snapshot.index(inventory).devices[info.name])}
        results: list[dra.Result] = []
        requests: list[dra.DeviceRequest] = []
        for grant in grants:
            parts = cards[info.devices[grant.position].id].parts
            key = next(key for key, part in parts.items() if grant.part in (None, part.id))
            memory: dict[str, str | int | float] = {"memory": round(grant.share.memory_bytes)}
            results.append(dra.Result(*key, consumed_capacity=memory if grant.share.memory_bytes else {}))
            requests.append(dra.DeviceRequest(f"gpu-{len(requests)}", dra.ExactRequest(key[0], count=1)))
        held = dra.ClaimAllocation(dra.Results(tuple(results)))
        status = dra.ResourceClaimStatus(held, (dra.Consumer("pods", pod.name),))
        metadata = Metadata(f"{pod.name}-simulated-gpus", pod.namespace)
        self.claims.append(dra.ResourceClaim(metadata, dra.ClaimSpec(dra.DeviceClaim(tuple(requests))), status))
        return metadata.name


def _extended(pod: Pod) -> list[str]:
    return [name for name in pod_requests(pod.spec) if "/" in name]


def _group(info: NodeInfo, grant: Grant) -> str:
    """A name for a card that a fraction opens, which no card opened in an earlier simulation has."""
    seed = f"{info.name}/{grant.position}/{len(info.allocations)}"
    return "simulated-" + hashlib.sha256(seed.encode()).hexdigest()[:8]


def _milli(pod: Pod, info: NodeInfo, cards: _Cards) -> Records:
    return {milli.INDEX: "-".join(device.id for device, _ in cards)}


def _alibaba(pod: Pod, info: NodeInfo, cards: _Cards) -> Records:
    def spread(units: int) -> str:
        each, odd = divmod(units, len(cards))
        return msgspec.json.encode({"0": {card.id: each + (n < odd) for n, (card, _) in enumerate(cards)}}).decode()

    asked = pod_requests(pod.spec)
    keys = {alibaba._MEMORY: alibaba._MEMORY_BY_CARD, alibaba._CORES: alibaba._CORES_BY_CARD}
    return {key: spread(asked[resource]) for resource, key in keys.items() if resource in asked}


def _vgpu(dialect: vgpu.Dialect, cards: _Cards) -> Records:
    sizes = [(card, card.needs(share)[0] * (card.memory_bytes or 0) / MIB, share.cores) for card, share in cards]
    return {dialect.allocated[0]: "".join(f"{c.uuid},NVIDIA,{mib:.10g},{cores:g}:" for c, mib, cores in sizes) + ";"}


def _volcano(pod: Pod, info: NodeInfo, cards: _Cards) -> Records:
    if cards[0][0].uuid:  # only the vGPU plugin names its cards
        return _vgpu(volcano_vgpu._DIALECT, cards)
    return {volcano_share._INDEX: ",".join(device.id for device, _ in cards)}


def _koordinator(pod: Pod, info: NodeInfo, cards: _Cards) -> Records:
    def held(device: Device, share: Share) -> dict[str, float]:
        memory, cores = device.needs(share)
        ratio = round(100 * memory, 6)
        exact = ratio == int(ratio) or not device.memory_bytes
        size = {koordinator._RATIO: ratio} if exact else {koordinator._MEMORY: int(memory * (device.memory_bytes or 0))}
        return {koordinator._CORES: round(100 * cores), **size}

    entries = [{"minor": int(device.id), "resources": held(device, share)} for device, share in cards]
    return {koordinator._ALLOCATED: msgspec.json.encode({"gpu": entries}).decode()}


_RECORDERS: dict[str, Callable[[Pod, NodeInfo, _Cards], Records]] = {
    "milli": _milli,
    "share": _alibaba,
    "hami": lambda pod, info, cards: _vgpu(hami._DIALECT, cards),
    "volcano": _volcano,
    "koordinator": _koordinator,
}


def with_twins(snapshot: Snapshot, twins: Sequence[tuple[Node, str]]) -> Snapshot:
    """The snapshot with the objects that list each node's cards repeated for a new node of that name."""
    kinds: tuple[Kind[Any], ...] = SLICES, koordinator._DEVICES, topology._MAPS
    slices, lists, maps = (list(snapshot.all(kind)) for kind in kinds)
    for node, name in twins:
        for found in snapshot.all(SLICES):
            if found.spec.node_name == node.name:
                pool = replace(found.spec.pool, name=f"{name}/{found.spec.pool.name}")
                spec = replace(found.spec, node_name=name, pool=pool)
                slices.append(replace(found, metadata=Metadata(f"{name}-{found.name}"), spec=spec))
        if listed := snapshot.find(koordinator._DEVICES, node.name):
            lists.append(replace(listed, metadata=Metadata(name)))
        if links := snapshot.index(topology._maps_by_node).get(node.name):
            metadata = Metadata(f"{name}-{links.name}", links.namespace, labels=links.labels | {"nodename": name})
            maps.append(replace(links, metadata=metadata))
    for kind, objects in zip(kinds, (slices, lists, maps), strict=True):
        if objects:
            snapshot = snapshot.with_objects(kind, objects)
    return snapshot
