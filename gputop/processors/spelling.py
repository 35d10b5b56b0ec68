"""A trace gives a pod's GPUs as plain numbers. This writes them as a manifest for a given node would."""

import math
import re

from msgspec.structs import replace

from gputop.kube.pod import Pod, Resources
from gputop.model import EPSILON, NodeInfo
from gputop.processors import alibaba, hami, kai, koordinator, milli, volcano_share, volcano_vgpu
from gputop.processors.dra import classes
from gputop.processors.replicas import GPU

FROM_TRACE = "gputop/from-trace"  # an annotation: the pod's gpu-milli annotations hold on any node


def respelled(pod: Pod, info: NodeInfo) -> Pod:
    """The pod unchanged, unless it is from a trace and the node can serve it in a way of its own."""
    if FROM_TRACE not in pod.annotations or info.mode == "milli" or not info.total_gpus:
        return pod
    models = filter(None, pod.annotations.get(milli.MODEL, "").split("|"))
    if (wanted := list(map(_words, models))) and not any(words <= _words(info.model or "") for words in wanted):
        return pod
    cards, share = int(pod.annotations[milli.COUNT]), int(pod.annotations[milli.MILLI]) / 1000
    labels, annotations, asks = dict(pod.labels), {}, {}
    if info.mode == "kai" and share < 1:
        annotations = {kai._FRACTION: str(share), kai._CARDS: str(cards)}
    elif not (asks := _requests(info, cards, share)):
        return pod
    if info.mode == "share" and cards > 1:
        labels[alibaba._CARDS] = str(cards)
    (container,) = pod.spec.containers
    container = replace(container, resources=Resources(dict(asks), container.resources.requests | asks))
    metadata = replace(pod.metadata, labels=labels, annotations=annotations)
    return Pod(metadata, replace(pod.spec, containers=(container,)))


def _words(model: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", model.lower()))


def _requests(info: NodeInfo, cards: int, share: float) -> dict[str, int]:
    """Rounded up to what the node hands out: part of a card takes a whole one where cards are not shared."""
    percent = math.ceil(100 * share - EPSILON)

    def of_each_card(resource: str) -> int:
        return math.ceil(share * (info.node.capacity(resource) // len(info.devices)) - EPSILON) if info.devices else 0

    match info.mode:
        case "kai":
            return {GPU: cards}
        case "koordinator":
            return {koordinator._BOTH: cards * percent} | ({koordinator._SPREAD: cards} if share < 1 else {})
        case "share":
            return {alibaba._MEMORY: cards * of_each_card(alibaba._MEMORY)}
        case "volcano" if not any(card.uuid for card in info.devices):
            memory = of_each_card(volcano_share._MEMORY) if cards == 1 and share < 1 else 0
            return {volcano_share._MEMORY: memory} if memory else {volcano_share._NUMBER: cards}
        case "hami" | "volcano":
            dialect = hami._DIALECT if info.mode == "hami" else volcano_vgpu._DIALECT
            return {dialect.cards: cards, dialect.memory_percent: percent, dialect.cores: percent}
        case "dra":
            return {classes._IMPLICIT + r.name: cards for r in info.resources[:1] if "[" not in r.name}
    enough = [(r.gpus_each, r.name) for r in info.resources if r.gpus_each and r.gpus_each + EPSILON >= share]
    return {min(enough)[1]: cards} if enough else {}
