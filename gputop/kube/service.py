"""The slim Service."""

from typing import Annotated

from gputop.kube.meta import Object, Slim


class ServicePort(Slim, frozen=True):
    name: Annotated[str, 1] = ""
    port: Annotated[int, 3] = 0


class ServiceSpec(Slim, frozen=True):
    ports: Annotated[tuple[ServicePort, ...], 1] = ()


class Service(Object, frozen=True):
    spec: Annotated[ServiceSpec, 2] = ServiceSpec()
