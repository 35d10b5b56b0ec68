"""A Snapshot from what kubectl, or `gputop snapshot`, has written."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from gputop.errors import InputError
from gputop.kube.meta import Object
from gputop.kube.selectors import parse_selector
from gputop.sources import saved
from gputop.sources.documents import Document, read_documents
from gputop.sources.snapshot import NODES, PODS, Kind, Reads, Snapshot
from gputop.sources.text import shown_name
from gputop.sources.trim import trim

_HOW = "kubectl get nodes,pods -A -o json"


def read_files(paths: Iterable[str], reads: Reads) -> Snapshot:
    paths = list(dict.fromkeys(paths))
    return from_documents(read_documents(paths), reads, ", ".join(map(shown_name, paths)))


def from_documents(documents: Iterable[Document], reads: Reads, name: str) -> Snapshot:
    dump = _Dump(reads)
    headers = []
    for document in documents:
        if header := saved.header_of(document):
            headers.append(header)
        dump.add(document)
    snapshot = Snapshot({kind: [found for _, found in kept.values() if found] for kind, kept in dump.kept.items()})
    if headers:
        saved.restore(snapshot, headers, reads)
    else:
        dump.doubt(snapshot, name)
    if NODES not in snapshot.objects:
        if not (reads.own_namespace and PODS in snapshot.objects):
            raise InputError(f"{name}: no nodes in it; save them with: {_HOW}")
        snapshot.gaps.setdefault(NODES, f"{name} has no nodes, so what the pods hold in cards is unknown")
    return snapshot


class _Dump:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._kinds = {(kind.group, kind.name): kind for kind in reads.every_kind}
        self._more_pages: dict[Kind[Any], list[bool]] = defaultdict(list)
        # Unneeded objects stay as None: a pod's later, finished copy must replace its running one.
        self.kept: dict[Kind[Any], dict[tuple[str, str], tuple[int, Object | None]]] = defaultdict(dict)

    def add(self, document: Document) -> None:
        listed = self._kinds.get((document.group, document.kind.removesuffix("List")))
        if document.is_list and listed and document.header.metadata:
            self._more_pages[listed].append(bool(document.header.metadata.continue_))
        for item in document.objects():
            if kind := self._kinds.get((item.group, item.kind)):
                self._keep(kind, item)

    def _keep(self, kind: Kind[Any], item: Document) -> None:
        found: Object = item.decode(kind.struct)
        if not found.name:
            raise InputError(f"{item.place}: a {kind.name} with no metadata.name")
        if kind is PODS and not found.namespace:
            found = replace(found, metadata=replace(found.metadata, namespace="default"))
        if kind.namespace not in (None, found.namespace):
            return
        if kind.selector and not parse_selector(kind.selector).matches(found.labels):
            return
        text = found.metadata.resource_version
        version = int(text) if text.isdecimal() and len(text) < 30 else 0
        if version >= self.kept[kind].get(found.key, (0, None))[0]:
            self.kept[kind][found.key] = version, trim(found, kind, self._reads)

    def doubt(self, snapshot: Snapshot, name: str) -> None:
        """Say what a hand-made dump seems to lack."""
        for kind, more in self._more_pages.items():
            if all(more):
                snapshot.gaps[kind] = f"{name} has only the first pages of its {kind.plural}; save them without limit="
        namespaces = sorted({namespace for namespace, _ in self.kept.get(PODS, ())})
        if not namespaces:
            snapshot.gaps[PODS] = f"{name} has no pods, so allocations are unknown; save them with: {_HOW}"
        elif len(namespaces) <= 2:
            snapshot.remarks.append(
                f"{name} has pods only from {' and '.join(namespaces)}; if it was saved without -A, "
                "GPUs held in other namespaces are shown as free"
            )
