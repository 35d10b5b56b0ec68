"""A card's model, memory and count, from whichever labels the node has."""

import re
from functools import lru_cache

from gputop.kube.node import Node
from gputop.kube.quantity import GIB, MIB

PRODUCT = "nvidia.com/gpu.product"
COUNT = "nvidia.com/gpu.count"

_CLOUD_MODEL = (
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
)
_MODEL = {
    "nvidia": (
        PRODUCT,
        "cloud.google.com/gke-accelerator",
        *_CLOUD_MODEL,
        "aliyun.accelerator/nvidia_name",
        "node.koordinator.sh/gpu-model",
        "alibabacloud.com/gpu-card-model",
        "k8s.amazonaws.com/accelerator",
    ),
    "amd": ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name", *_CLOUD_MODEL),
    "intel": ("gpu.intel.com/product", "gpu.intel.com/family"),
    "habana": ("habana.ai/product.name", *_CLOUD_MODEL),
    "aws": ("karpenter.k8s.aws/instance-accelerator-name", "eks.amazonaws.com/instance-accelerator-name"),
    "huawei": ("node.kubernetes.io/npu.chip.name",),
    "google": ("cloud.google.com/gke-tpu-accelerator",),
}
_CLOUD_COUNT = (
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
)
_COUNT = {
    "nvidia": (COUNT, *_CLOUD_COUNT, "aliyun.accelerator/nvidia_count"),
    "amd": _CLOUD_COUNT,
    "intel": ("gpu.intel.com/device.count",),
    "aws": ("karpenter.k8s.aws/instance-accelerator-count", "eks.amazonaws.com/instance-accelerator-count"),
}
_CLOUD_MEMORY = ("karpenter.k8s.aws/instance-gpu-memory", "eks.amazonaws.com/instance-gpu-memory")
_MEMORY = {
    "nvidia": ("nvidia.com/gpu.memory", *_CLOUD_MEMORY, "aliyun.accelerator/nvidia_mem"),
    "amd": ("amd.com/gpu.vram", "beta.amd.com/gpu.vram", *_CLOUD_MEMORY),
}
_NO_MODEL = frozenset(("true", "false", "gpu", "nvidia", "yes", "none", "enabled"))  # admins' free text


def model(node: Node, vendor: str | None) -> str | None:
    found = node.labels
    for key in _MODEL.get(vendor or "", ()):
        name = found.get(key)
        if name and name.lower() not in _NO_MODEL:
            return name.partition("-MIG-")[0].removesuffix("-SHARED")
    return None


def memory_bytes(node: Node, vendor: str | None) -> int | None:
    found = node.labels
    for key in _MEMORY.get(vendor or "", ()):
        if (size := _size(found.get(key, ""))) and not (key.startswith("nvidia.com/") and _describes_instances(node)):
            return size
    return None


@lru_cache(maxsize=256)
def _size(label: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15})(G|MiB)?", label)
    size = int(match[1]) if match else 0
    # AMD's G is GiB. An old NVIDIA feature discovery wrote bytes, not MiB.
    return size * GIB if label.endswith("G") else size if size >= MIB else size * MIB


def card_count(node: Node, vendor: str | None = "nvidia") -> int | None:
    """The physical cards that the labels promise."""
    for key in _COUNT.get(vendor or "", ()):
        if (count := positive(node, key)) and not (key == COUNT and _describes_instances(node)):
            return count
    return None


def positive(node: Node, key: str) -> int | None:
    text = node.metadata.labels.get(key)
    return int(text) or None if text and text.isascii() and text.isdecimal() and len(text) < 7 else None


def _describes_instances(node: Node) -> bool:
    return "-MIG-" in node.labels.get(PRODUCT, "")
