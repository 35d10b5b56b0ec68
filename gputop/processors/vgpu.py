"""What HAMi and Volcano's vGPU, which grew out of it, have in common."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gputop.kube.pod import Container, Pod
from gputop.kube.quantity import MIB
from gputop.kube.requests import container_requests, pod_requests
from gputop.model import Allocation, Demand, Device, Hold, NodeInfo, Resource, Share
from gputop.processors import carded, labels
from gputop.processors.base import annotation_of, number
from gputop.sources.snapshot import Snapshot


class Dialect(NamedTuple):
    cards: str  # resources: how many cards a container touches, then what it takes of each
    memory: str
    memory_percent: str
    cores: str
    allocated: tuple[str, ...]  # pod annotations, newest name first

    @property
    def resources(self) -> frozenset[str]:
        return frozenset((self.cards, self.memory, self.memory_percent, self.cores))


def truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(text)
    return text.lower() == "true"


def card(
    index: int, uuid: str, slots: int, memory_mib: float, cores: int, model: str, healthy: bool, mode: str
) -> Device:
    if not uuid or (healthy and not memory_mib):
        raise ValueError(uuid)
    return Device(
        str(index),
        uuid,
        re.sub(r"^NVIDIA-(?=NVIDIA)", "", model) or None,
        healthy,
        whole=mode not in ("mig", "mps"),
        memory_bytes=round(memory_mib * MIB) or None,
        cores=cores or None,
        slots=slots or None,
    )


def build(
    info: NodeInfo, dialect: Dialect, snapshot: Snapshot, together: Callable[[Pod, list[list[Hold]]], list[Hold]]
) -> NodeInfo:
    """Fill in a node whose `devices` are set. `together` makes a pod's holds from its containers'."""
    info.by_memory = True
    if len({device.id for device in info.devices}) < len(info.devices):
        info.devices = [replace(device, id=str(index)) for index, device in enumerate(info.devices)]
    info.devices.sort(key=lambda device: int(device.id))
    for pod in snapshot.pods_on(info.node):
        holds = None
        if key := next((key for key in dialect.allocated if pod.annotations.get(key)), None):
            with annotation_of(pod, key, info):
                holds = together(pod, [_holds(part, info) for part in pod.annotations[key].split(";")])
        shares = [] if holds else _shares(pod, dialect)
        if holds or shares:
            holds = holds or (carded.holds_for(shares, info.devices[0]) if info.devices else [])
            units = pod_requests(pod.spec).get(dialect.cards, len(holds))
            info.allocations.append(Allocation(pod, 0, units, holds))
    carded.advertised(info, snapshot, dialect.cards)
    if not info.devices:
        return carded.unknown_cards(info, labels.card_count(info.node))
    carded.settle(info, carded.withdrawn_cards(info, len(info.devices), dialect.cards))
    _add_memory_and_cores(info, dialect)
    return info


def demand(pod: Pod, info: NodeInfo, dialect: Dialect, among: frozenset[str] | None = None) -> Demand | None:
    shares = tuple(replace(share, among=among) for share in _shares(pod, dialect))
    if not shares:
        return None
    # The count of cards is an advertised resource too, so the scheduler checks that one as well.
    return Demand(carded.demanded_gpus(shares, info), shares, dialect.resources - {dialect.cards})


def _holds(container: str, info: NodeInfo) -> list[Hold]:
    """From `uuid,type,memMiB,corePercent:…`. A MIG instance has `[template-slot]` after its card's UUID."""
    holds = []
    for entry in filter(str.strip, container.split(":")):
        name, vendor, memory_mib, cores, *_ = entry.strip().split(",")
        if not name and not vendor:  # how some releases write a container with no card
            continue
        uuid, _, instance = name.partition("[")
        device = next((device for device in info.devices if device.uuid == uuid), None)
        like = device or next((d for d in info.devices if d.memory_bytes), Device(""))
        memory, busy = like.needs(Share(memory_bytes=number(memory_mib) * MIB, cores=number(cores)))
        holds.append(Hold(device.id if device else None, min(memory, 1), busy, part=instance.rstrip("]") or None))
    return holds


def _shares(pod: Pod, dialect: Dialect) -> list[Share]:
    running = pod.spec.containers + tuple(c for c in pod.spec.init_containers if c.is_sidecar)
    shares = [share for container in running if (share := _share(container, dialect))]
    starting = [s for c in pod.spec.init_containers if not c.is_sidecar and (s := _share(c, dialect))]
    return shares or sorted(starting, key=lambda share: share.cards)[-1:]


def _share(container: Container, dialect: Dialect) -> Share | None:
    asked = container_requests(container)
    if dialect.resources.isdisjoint(asked):
        return None
    memory = asked.get(dialect.memory, 0) * MIB
    percent = 0 if memory else asked.get(dialect.memory_percent, 100)  # with neither, all of the memory
    return Share(asked.get(dialect.cards, 1), memory, percent / 100, min(100, asked.get(dialect.cores, 0)))


def _add_memory_and_cores(info: NodeInfo, dialect: Dialect) -> None:
    """Requests are for each card touched, so their sum says little: these rows come from the cards."""
    devices = info.devices
    like = {None: devices[0]} | {device.id: device for device in devices}
    holds = [(hold, like[hold.device]) for allocation in info.allocations for hold in allocation.holds]
    open_cards = [d for d in devices if d.offered and (d.allocated or 0) < 1 and info.spare_gpus]

    def add(name: str, size: Callable[[Device], float], taken: Callable[[Hold], float]) -> None:
        if capacity := round(sum(map(size, devices))):
            offered = sum(size(device) for device in devices if device.healthy)
            held = [(taken(hold) * size(device), hold.device) for hold, device in holds]
            reachable = {None, *(device.id for device in open_cards)}
            left = sum(map(size, open_cards)) - sum(amount for amount, card in held if card in reachable)
            requested = sum(amount for amount, _ in held)
            info.resources.append(Resource(name, capacity, round(offered), round(requested), usable=round(left)))

    for slots in info.resources:
        left = sum(device.slots - device.slots_used for device in open_cards if device.slots)
        slots.usable = min(slots.spare or 0, left)
    add(dialect.memory, lambda device: (device.memory_bytes or 0) / MIB, lambda hold: hold.memory_share)
    add(dialect.cores, lambda device: device.cores or 0, lambda hold: hold.core_share)
