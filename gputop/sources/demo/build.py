"""Kubernetes objects as plain data, in few words."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

Obj = dict[str, Any]
Units = Mapping[str, int | str]


def _quantities(units: Units) -> dict[str, str]:
    return {name: str(amount) for name, amount in units.items()}


def node(
    name: str,
    capacity: Units | None = None,
    labels: Mapping[str, str] | None = None,
    *,
    allocatable: Units | None = None,
    annotations: Mapping[str, str] | None = None,
    ready: str = "True",
    ip: str = "192.0.2.1",
    **spec: Any,
) -> Obj:
    """`allocatable` names only what differs from `capacity`."""
    size = _quantities({"cpu": 64, "memory": "512Gi", "pods": 110, **(capacity or {})})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": dict(labels or {}), "annotations": dict(annotations or {})},
        "spec": spec,
        "status": {
            "capacity": size,
            "allocatable": size | _quantities(allocatable or {}),
            "conditions": [{"type": "Ready", "status": ready}],
            "addresses": [{"type": "InternalIP", "address": ip}],
        },
    }


def container(asks: Units | None = None, name: str = "main", **more: Any) -> Obj:
    size = _quantities(asks or {})
    return {"name": name, "image": "registry.example/app:1", "resources": {"limits": size, "requests": size}, **more}


def pod(
    full_name: str,
    on: str | None,
    asks: Units | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    owner: str | None = None,
    created: datetime | None = None,
    status: Obj | None = None,
    **spec: Any,
) -> Obj:
    """`full_name` is `namespace/name`, and `owner` is `Kind/name`."""
    namespace, _, name = full_name.rpartition("/")
    metadata: Obj = {"name": name, "namespace": namespace or "default"}
    metadata |= {"labels": dict(labels or {}), "annotations": dict(annotations or {})}
    if owner:
        kind, _, parent = owner.partition("/")
        metadata["ownerReferences"] = [
            {"apiVersion": "v1", "kind": kind, "name": parent, "uid": parent, "controller": True}
        ]
    state: Obj = {"phase": "Running" if on else "Pending"}
    if created:
        metadata["creationTimestamp"] = created.strftime("%Y-%m-%dT%H:%M:%SZ")
        state |= {"startTime": metadata["creationTimestamp"]} if on else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container(asks)], **({"nodeName": on} if on else {}), **spec},
        "status": state | (status or {}),
    }


def gfd(product: str, count: int, memory_mib: int, replicas: int = 1, **more: str) -> dict[str, str]:
    """The labels of NVIDIA's feature discovery."""
    labels = {"product": product, "count": count, "memory": memory_mib, "replicas": replicas, **more}
    return {f"nvidia.com/gpu.{key.replace('_', '-')}": str(value) for key, value in labels.items()}


def dra_device(name: str, memory: str | None = None, more: Obj | None = None, **attributes: str) -> Obj:
    device: Obj = {"name": name, "attributes": {key: {"string": value} for key, value in attributes.items()}}
    return device | ({"capacity": {"memory": {"value": memory}}} if memory else {}) | (more or {})


def dra_slice(
    on: str, devices: Sequence[Obj], driver: str = "gpu.nvidia.com", name: str | None = None, **spec: Any
) -> Obj:
    pool = {"name": on, "generation": 1, "resourceSliceCount": 1}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": name or f"{on}-{driver}"},
        "spec": {"driver": driver, "nodeName": on, "pool": pool, "devices": list(devices), **spec},
    }


def dra_claim(
    full_name: str,
    pool: str,
    devices: Sequence[str],
    pods: Sequence[str] = (),
    driver: str = "gpu.nvidia.com",
    **result: Any,
) -> Obj:
    namespace, _, name = full_name.rpartition("/")
    results = [{"request": "gpu", "driver": driver, "pool": pool, "device": device, **result} for device in devices]
    request = {
        "name": "gpu",
        "exactly": {"deviceClassName": driver, "allocationMode": "ExactCount", "count": len(devices)},
    }
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": namespace or "default"},
        "spec": {"devices": {"requests": [request]}},
        "status": {
            "allocation": {"devices": {"results": results}},
            "reservedFor": [{"resource": "pods", "name": consumer, "uid": consumer} for consumer in pods],
        },
    }
