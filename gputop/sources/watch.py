"""Keep a Snapshot current: list once, then watch each collection on a thread of its own."""

import logging
import threading
import time
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from gputop.errors import ClusterError, GputopError
from gputop.sources.cluster import Reader
from gputop.sources.listing import WATCH_SECONDS, Collection
from gputop.sources.snapshot import Snapshot

_LONGEST_PAUSE = 5.0
_RETRY_GAPS_SECONDS = 60
_POLL_SECONDS = 30  # for a user who may list but not watch

log = logging.getLogger(__name__)


class Watcher:
    """Takes over a Reader that has done its first read."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._changed = threading.Event()
        self._stopped = threading.Event()
        self._threads: dict[int, Collection[Any]] = {}
        self._lost: dict[int, tuple[datetime, str]] = {}
        self._heard: dict[int, datetime] = {}
        self._remarks: dict[str, None] = {}
        self._gaps_tried = time.monotonic()
        self._follow_new_collections()

    def close(self) -> None:
        self._stopped.set()

    @property
    def stale(self) -> tuple[datetime, str] | None:
        """Since when some part has been out of touch, and why."""
        return min(list(self._lost.values()), default=None)

    def update(self) -> Snapshot | None:
        """A new Snapshot if anything that we read has changed since the last call."""
        if time.monotonic() - self._gaps_tried > _RETRY_GAPS_SECONDS:
            self._retry_gaps()
        if not self._changed.is_set():
            return None
        self._changed.clear()
        snapshot = self._reader.snapshot()
        if self._reader.read_newly_needed(snapshot):
            self._follow_new_collections()
            snapshot = self._reader.snapshot()
        snapshot.remarks += list(self._remarks)
        return snapshot

    def _retry_gaps(self) -> None:
        self._gaps_tried = time.monotonic()
        for kind, gap in list(self._reader.gaps.items()):
            if not gap.startswith("forbidden"):
                with suppress(GputopError):
                    self._reader.retry(kind)
                    self._changed.set()
        self._follow_new_collections()

    def _follow_new_collections(self) -> None:
        for collections in self._reader.collections.values():
            for collection in collections:
                if id(collection) not in self._threads:
                    self._threads[id(collection)] = collection
                    threading.Thread(target=self._follow, args=(collection,), daemon=True).start()

    def _follow(self, collection: Collection[Any]) -> None:
        pause, relist = 0.0, False
        while not self._stopped.wait(pause):
            began = time.monotonic()
            try:
                if relist:
                    self._relist(collection)
                    relist = False
                self._apply_changes(collection)
            except GputopError as error:
                log.debug("watch of %s: %s", collection.kind.resource, error)
                status = error.status if isinstance(error, ClusterError) else None
                if status in (403, 405) and not relist:
                    remark = f'no permission to "watch" {collection.kind.resource}; listing them every {_POLL_SECONDS}s'
                    self._remarks[remark] = None
                    self._changed.set()
                    pause, relist = _POLL_SECONDS, True
                    continue
                # 410: our version is too old. 504: too new, as after etcd was restored.
                relist = relist or status in (410, 504)
                if status != 410:
                    self._lost.setdefault(id(collection), (self._lost_since(collection), str(error)))
            healthy = time.monotonic() - began > _LONGEST_PAUSE and id(collection) not in self._lost
            pause = 0 if healthy else min(_LONGEST_PAUSE, max(0.25, 2 * pause))

    def _lost_since(self, collection: Collection[Any]) -> datetime:
        """A connection that fails loudly was good until now. One that fell silent, only until it last spoke."""
        now = datetime.now(timezone.utc)
        heard = self._heard.get(id(collection), now)
        return heard if (now - heard).total_seconds() > WATCH_SECONDS + _LONGEST_PAUSE else now

    def _relist(self, collection: Collection[Any]) -> None:
        try:
            collection.list(self._reader.page_size)
        except ClusterError as error:
            if error.status != 504:
                raise
            collection.list(page_size=0)
        self._lost.pop(id(collection), None)
        self._changed.set()

    def _apply_changes(self, collection: Collection[Any]) -> None:
        def heard() -> None:
            self._heard[id(collection)] = datetime.now(timezone.utc)
            self._lost.pop(id(collection), None)

        for key, found in collection.watch(heard):
            if self._stopped.is_set():
                return
            if found == collection.objects.get(key):
                continue
            if found is None:
                del collection.objects[key]
            else:
                collection.objects[key] = found
            self._changed.set()
