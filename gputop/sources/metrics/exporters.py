"""Read the exporter pods themselves, through the API server's proxy. Each knows only its own node."""

import time
from collections import deque
from collections.abc import Collection as Names
from contextlib import suppress
from urllib.parse import quote

from gputop.errors import ClusterError
from gputop.kube.pod import Pod
from gputop.sources.client import Client
from gputop.sources.listing import Collection
from gputop.sources.metrics.data import Metrics, Sample
from gputop.sources.metrics.pages import parse_page
from gputop.sources.metrics.prometheus import read_at_most
from gputop.sources.snapshot import Kind, Reads
from gputop.sources.tasks import Task
from gputop.sources.transport import MOST_CONNECTIONS

_PORTS = {  # by the value of one of _KEYS; for a pod that declares none
    "nvidia-dcgm-exporter": 9400,
    "dcgm-exporter": 9400,
    "gke-managed-dcgm-exporter": 9400,
    "metrics-exporter": 5000,
    "amdgpu-metrics-exporter": 5000,
    "device-metrics-exporter": 5000,
    "node-gpu-exporter": 9445,
}
_KEYS = ("app", "app.kubernetes.io/name")
_PAGE_SECONDS, _ALL_SECONDS = 10, 60
_LARGEST_PAGE = 16 * 2**20


def exporter_pods(client: Client) -> list[Pod]:
    pods: dict[tuple[str, str], Pod] = {}
    for key in _KEYS:
        # A trim of its own keeps these pods, which hold no device.
        kind = Kind("Pod", Pod, "pods", namespaced=True, selector=f"{key} in ({','.join(_PORTS)})", trim=lambda p: p)
        listed = Collection(client, kind, Reads())
        listed.list(deadline=client.deadline())
        pods |= listed.objects
    return [pod for _, pod in sorted(pods.items()) if pod.spec.node_name and not pod.finished]


def scrape(client: Client, nodes: Names[str]) -> Metrics:
    """The pages of the exporters on these nodes, a few at a time. Raises ClusterError if none gives a reading."""
    try:
        pods = [pod for pod in exporter_pods(client) if pod.spec.node_name in nodes]
    except ClusterError as error:
        reason = "it takes list on pods" if error.status == 403 else str(error)
        raise ClusterError(f"cannot look for exporter pods: {reason}") from None
    if not pods:
        raise ClusterError("no GPU exporter pod was found")
    deadline = client.deadline() or time.monotonic() + _ALL_SECONDS
    waiting = deque(pods)
    outcomes: dict[tuple[str, str], list[Sample] | str] = {}

    def work() -> None:
        while time.monotonic() < deadline:
            try:
                pod = waiting.popleft()
            except IndexError:
                return
            outcomes[pod.key] = _page(client, pod, deadline)

    for task in [Task(work) for _ in range(min(len(pods), MOST_CONNECTIONS))]:
        with suppress(TimeoutError):
            task.result(deadline)
    ended = [(pod, outcomes.get(pod.key, "timed out; raise --request-timeout")) for pod in pods]
    pages = [page for _, page in ended if isinstance(page, list) and page]
    failed = [f"{pod.full_name} on {pod.spec.node_name}: {why}" for pod, why in ended if isinstance(why, str)]
    failures = [f"cannot read {len(failed)} of {len(pods)} exporter pods, such as {first}" for first in failed[:1]]
    if not pages:
        raise ClusterError(failures[0] if failures else "the exporter pods have no GPU series")
    source = f"{len(pages)} exporter pod{'' if len(pages) == 1 else 's'}"
    return Metrics(source, tuple(sample for page in pages for sample in page), failures=tuple(failures))


def _page(client: Client, pod: Pod, deadline: float) -> list[Sample] | str:
    """Its samples, or why there are none."""
    if pod.status.phase != "Running":
        return "it is not running"
    path = f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/pods/{quote(pod.name, safe='')}:{_port(pod)}"
    try:
        soon = min(deadline, time.monotonic() + _PAGE_SECONDS)
        reply = client.get(f"{path}/proxy/metrics", accept="text/plain, */*", deadline=soon)
        return parse_page(read_at_most(reply, _LARGEST_PAGE).decode(errors="replace"), pod.spec.node_name)
    except ClusterError as error:
        return "it takes get on pods/proxy" if error.status == 403 else str(error)
    except ValueError as error:
        return str(error)


def _port(pod: Pod) -> int:
    usual = next((_PORTS[pod.labels[key]] for key in _KEYS if pod.labels.get(key) in _PORTS), 9400)
    containers = sorted(pod.spec.containers, key=lambda container: "exporter" not in container.name)
    declared = [port.container_port for container in containers for port in container.ports]
    return usual if usual in declared or not declared else declared[0]
