"""One run: jobs come one by one, and a policy places each pod or turns it away. No pod ever leaves."""

from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gputop.kube.pod import Pod
from gputop.processors.spelling import respelled
from gputop.scheduling import state as exact
from gputop.scheduling.fragmentation import Split, Use, in_cards, lost_percent
from gputop.scheduling.predicates import Checks
from gputop.scheduling.stock import CARD
from gputop.simulation.arrivals import Job, Member
from gputop.simulation.board import Board, Request
from gputop.simulation.causes import GANG, Causes, refused
from gputop.simulation.outcome import Cause, NodeEnd, Outcome, Point, Unplaced, percent
from gputop.simulation.packing import Mask, Packing, Placement, Scorer


class Placed(NamedTuple):
    pod: Pod
    placement: Placement
    checked: exact.Placement | None


class Run:
    """The packing proposes nodes. Where pods can keep each other out, the predicates of `fit` have the last word."""

    def __init__(self, board: Board, causes: Causes, scorer: Scorer, random: Random, entangled: bool) -> None:
        self._board, self._causes = board, causes
        self._packing = Packing(board, scorer, random)
        self._state = board.state.copy() if entangled else None
        self._unplaced: dict[Cause, Unplaced] = {}
        self.placed: list[Placed] = []
        self._allocated_milli = self._arrived_milli = board.held_milli

    def offer(self, job: Job) -> None:
        results = self._gang(job) if job.least or job.members[0].required else map(self._place, job.members)
        for member, result in zip(job.members, results, strict=True):
            if isinstance(result, Cause):
                self._unplaced.setdefault(result, Unplaced(member.pod.full_name)).count += 1
                self._arrived_milli += member.request.gpu_milli
            else:
                self.placed.append(result)
                self._allocated_milli += result.placement.option.milli
                self._arrived_milli += result.placement.option.milli
        if self._state:  # another copy of this job may have a domain of its own
            for group in filter(None, (member.request.ask.group for member in job.members)):
                self._state.ties.pop(group.topology or ("", ""), None)

    def _place(self, member: Member, within: Mask | None = None) -> Placed | Cause:
        request, state, infos = self._unpaid(member), self._state, self._board.infos
        if member.node is not None:
            within = np.arange(len(infos)) == member.node
        checks: dict[object, Checks] = {}
        refusal = None
        for node in self._packing.candidates(request, within):
            if state is None:
                return Placed(member.pod, self._packing.place(request, node), None)
            name, spelled = infos[node].name, respelled(member.pod, infos[node])
            ask = member.request.ask if spelled is member.pod else self._board.ask(spelled)
            if ask not in checks:
                checks[ask] = Checks(ask, state)
            verdict = checks[ask].verdict(state.nodes[name])
            if verdict.copies:
                placement = self._packing.place(request, node)
                by_card = placement.before.stock and not placement.before.stock[0].units
                return Placed(
                    member.pod, placement, state.place(ask, name, placement.option.chosen if by_card else None)
                )
            refusal = refusal or refused(verdict.reasons[0])
            if refusal.code == "quota":
                break
        return refusal or self._causes.of(request, self._packing, within)

    def _unpaid(self, member: Member) -> Request:
        """A claim that several pods name takes its GPUs only with the first of them."""
        ask, pod = member.request.ask, member.pod
        if not (self._state and ask.claim_ties):
            return member.request
        paid = {name.partition("/")[2] for name, key in ask.claim_ties if (name, key) in self._state.ties}
        claims = tuple(entry for entry in pod.spec.resource_claims if entry.resource_claim_name not in paid)
        return self._board.request(replace(pod, spec=replace(pod.spec, resource_claims=claims)))

    def _gang(self, job: Job) -> Sequence[Placed | Cause]:
        """All or nothing. A gang that must share a domain tries one after another, in the policy's order."""
        tied = next((member for member in job.members if _domain_key(member.request) is not None), None)
        untried = np.ones(len(self._board.infos), dtype=bool)
        while True:
            results: list[Placed | Cause] = []
            failed: dict[Request, Cause] = {}
            for member in job.members:
                within = untried if tied and member.request is tied.request else None
                results.append(failed.get(member.request) or self._place(member, within))
                if isinstance(result := results[-1], Cause):
                    failed[member.request] = result
            placed = [(m, result) for m, result in zip(job.members, results, strict=True) if isinstance(result, Placed)]
            required = sum(member.required for member in job.members)
            if len(placed) >= job.least and sum(member.required for member, _ in placed) == required:
                return results
            for _, result in reversed(placed):
                self._packing.undo(result.placement)
                if self._state and result.checked:
                    self._state.remove(result.checked)
            anchor = next((r.placement.node for m, r in placed if tied and m.request is tied.request), None)
            if tied is None or anchor is None:
                return results if not placed and untried.all() else [GANG] * len(job.members)
            domains = [node.domain(_domain_key(tied.request) or "") for node in self._board.state.nodes.values()]
            untried &= np.array([domain != domains[anchor] for domain in domains])

    def _splits(self) -> list[Split]:
        """A node that takes no new pod has nothing free."""
        hosts = zip(self._board.infos, self._packing.hosts, strict=True)
        return [host.split if info.schedulable else dict.fromkeys(Use, 0.0) for info, host in hosts]

    @property
    def arrived_percent(self) -> float:
        return percent(self._arrived_milli, self._board.total_milli)

    def point(self) -> Point:
        allocated = percent(self._allocated_milli, self._board.total_milli)
        return Point(self.arrived_percent, allocated, lost_percent(in_cards(self._splits())))

    def outcome(self, policy: str, seed: int, with_nodes: bool) -> Outcome:
        board, splits = self._board, self._splits()
        sizes = {name: board.sizes(name).astype(float) for name in ("cpu", "memory")}
        left = {
            "cpu": np.array([host.cpu_milli for host in self._packing.hosts]),
            "memory": self._packing.left["memory"],
        }
        used = {name: size - board.free(name) + (board.left[name] - left[name]) for name, size in sizes.items()}
        cpu, memory = (percent(float(used[name].sum()), float(size.sum())) for name, size in sizes.items())
        gpus = (milli / CARD for milli in (board.total_milli, self._arrived_milli, self._allocated_milli))
        total, arrived, allocated = gpus
        outcome = Outcome(
            policy, seed, total, arrived, allocated, len(self.placed), self._unplaced, in_cards(splits), cpu, memory
        )
        counts = Counter(each.placement.node for each in self.placed)
        for node, info in enumerate(board.infos if with_nodes else ()):
            cpu, memory = (percent(float(used[name][node]), float(size[node])) for name, size in sizes.items())
            held, free, lost = info.allocated_gpus, info.free_gpus, None if info.free_gpus != 0 else 0.0
            if stock := board.catalog.stocks[node]:
                held = (held or 0) + (sum(card.free for card in stock) - self._packing.hosts[node].gpu_milli) / CARD
                free = sum(splits[node].values()) / CARD
                lost = max(0, free - splits[node][Use.USABLE] / CARD)
            outcome.nodes.append(NodeEnd(info, counts[node], held, free, lost, cpu, memory))
        return outcome


def _domain_key(request: Request) -> str | None:
    ask = request.ask
    return ask.ties[0][1] if ask.ties else ask.affinity[0].key if ask.affinity else None
