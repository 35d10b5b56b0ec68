"""What all slim objects share.

The structs in this package are the one list of the fields that gputop reads. A field's name gives its JSON
key, and the number in its annotation is its protobuf tag in k8s.io/api; a field with no number is read from
JSON only. Decoded objects share their equal parts, so never change one, nor a dict inside it.
"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from gputop.kube.quantity import Quantity

Time = Annotated[datetime, Meta(tz=True)] | None
Quantities = dict[str, Quantity]


class Slim(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class OwnerReference(Slim, frozen=True):
    kind: Annotated[str, 1] = ""
    name: Annotated[str, 3] = ""
    controller: Annotated[bool, 6] = False


class Metadata(Slim, frozen=True):
    name: Annotated[str, 1] = ""
    namespace: Annotated[str, 3] = ""
    uid: Annotated[str, 5] = ""
    resource_version: Annotated[str, 6] = ""
    creation_timestamp: Annotated[Time, 8] = None
    deletion_timestamp: Annotated[Time, 9] = None
    labels: Annotated[dict[str, str], 11] = {}
    annotations: Annotated[dict[str, str], 12] = {}
    owner_references: Annotated[tuple[OwnerReference, ...], 13] = ()


class Object(Slim, frozen=True):
    metadata: Annotated[Metadata, 1] = Metadata()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> tuple[str, str]:
        return self.metadata.namespace, self.metadata.name

    @property
    def full_name(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations


class ListMetadata(Slim, frozen=True):
    resource_version: Annotated[str, 2] = ""
    continue_: Annotated[str, 3] = ""


class Status(Slim, frozen=True):
    """The body of an API error."""

    message: Annotated[str, 3] = ""
    code: Annotated[int, 6] = 0


class ConfigMap(Object, frozen=True):
    data: Annotated[dict[str, str], 2] = {}
