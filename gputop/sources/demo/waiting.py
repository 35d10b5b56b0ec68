"""The demo cluster's waiting pods."""

from collections.abc import Iterator
from datetime import datetime

from gputop.sources.demo.build import Obj


def objects(now: datetime) -> Iterator[Obj]:
    yield from ()
