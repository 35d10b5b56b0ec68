"""Label selectors, as objects and in kubectl's `-l` grammar, and node selectors."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated

from gputop.kube.meta import Object, Slim

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}"
_TERM = (
    rf"!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==|!=|=|>|<)\s*(?P<value>{_NAME})?|\s+(?P<word>in|notin)\s*\((?P<set>[^()]*)\))?"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


class Requirement(Slim, frozen=True):
    key: Annotated[str, 1] = ""
    operator: Annotated[str, 2] = ""
    values: Annotated[tuple[str, ...], 3] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if len(self.values) == 1:
                if not (value and _INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
                    return False
                difference = int(value) - int(self.values[0])
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


class LabelSelector(Slim, frozen=True):
    match_labels: Annotated[dict[str, str], 1] = {}
    match_expressions: Annotated[tuple[Requirement, ...], 2] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and _all(self.match_expressions, labels)


class NodeSelectorTerm(Slim, frozen=True):
    match_expressions: Annotated[tuple[Requirement, ...], 1] = ()
    match_fields: Annotated[tuple[Requirement, ...], 2] = ()

    def matches(self, node: Object) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and _all(self.match_expressions, node.labels)
            and _all(self.match_fields, {"metadata.name": node.name})
        )


class NodeSelector(Slim, frozen=True):
    node_selector_terms: Annotated[tuple[NodeSelectorTerm, ...], 1] = ()

    def matches(self, node: Object) -> bool:
        return any(term.matches(node) for term in self.node_selector_terms)


def parse_selector(text: str) -> LabelSelector:
    """Raises ValueError, naming the term, for what the API server would refuse."""
    terms = re.split(r",(?![^()]*\))", text) if text.strip() else []
    return LabelSelector(match_expressions=tuple(_requirement(term.strip()) for term in terms))


def _requirement(term: str) -> Requirement:
    refusal = ValueError(f'"{term}" is not a selector term such as key=value, key in (a,b), key or !key')
    match = re.fullmatch(_TERM, term)
    if not match:
        raise refusal
    if match["absent"]:
        return Requirement(match["absent"], "DoesNotExist")
    operator = _OPERATORS.get(match["sign"] or match["word"], "Exists")
    if operator == "Exists":
        return Requirement(match["key"], operator)
    values = tuple(value.strip() for value in (match["set"] or match["value"] or "").split(","))
    grammar = _INTEGER.pattern if operator in ("Gt", "Lt") else f"(?:{_NAME})?"
    if not all(re.fullmatch(grammar, value) for value in values):
        raise refusal
    return Requirement(match["key"], operator, values)


def _all(requirements: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in requirements)
