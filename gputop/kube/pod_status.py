"""The STATUS column of `kubectl get pods`."""

from gputop.kube.pod import Pod, Terminated


def pod_status(pod: Pod) -> str:
    if pod.metadata.deletion_timestamp:
        return "Unknown" if pod.status.reason == "NodeLost" else "Terminating"
    return _initializing(pod) or _trouble(pod) or pod.status.reason or pod.status.phase or "Pending"


def _initializing(pod: Pod) -> str | None:
    if pod.status.phase == "Running":
        return None
    sidecars = {container.name for container in pod.spec.init_containers if container.is_sidecar}
    for index, container in enumerate(pod.status.init_container_statuses):
        ended, waiting = container.state.terminated, container.state.waiting
        if (ended and ended.exit_code == 0) or (container.name in sidecars and container.started):
            continue
        if ended:
            return f"Init:{_ending(ended)}"
        if waiting and waiting.reason not in ("", "PodInitializing"):
            return f"Init:{waiting.reason}"
        return f"Init:{index}/{len(pod.spec.init_containers)}"
    return None


def _trouble(pod: Pod) -> str | None:
    containers = pod.status.container_statuses
    for container in containers:
        if container.state.waiting and container.state.waiting.reason:
            return container.state.waiting.reason
        if container.state.terminated:
            ending = _ending(container.state.terminated)
            if ending != "Completed" or not any(other.ready and other.state.running for other in containers):
                return ending
    return None


def _ending(ended: Terminated) -> str:
    return ended.reason or (f"Signal:{ended.signal}" if ended.signal else f"ExitCode:{ended.exit_code}")
