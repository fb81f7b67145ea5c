"""Parses a label selector in the syntax of kubectl's `-l`."""

import re

from scheduler.model.selectors import Requirement, Selector

_KEY = r"\s*([A-Za-z0-9][-./\w]*)\s*"
_VALUE = r"[-.\w]*"
_FORMS = re.compile(
    rf"\s*!{_KEY}|{_KEY}(?:(==?|!=|[<>])\s*({_VALUE})|(?<=\s)(in|notin)\s*\(([-.\w\s,]*)\))?\s*", re.ASCII
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")


def parse_selector(text: str) -> Selector | None:
    """Returns None if the text is not a valid selector."""
    requirements = []
    for part in _COMMA_OUTSIDE_BRACKETS.split(text):
        if not (found := _FORMS.fullmatch(part)):
            return None
        absent, key, sign, value, word, values = found.groups()
        if absent:
            requirements.append(Requirement(absent, "DoesNotExist"))
        elif sign:
            requirements.append(Requirement(key, _OPERATORS[sign], (value,)))
        elif word:
            requirements.append(Requirement(key, _OPERATORS[word], tuple(each.strip() for each in values.split(","))))
        else:
            requirements.append(Requirement(key, "Exists"))
    return Selector(tuple(requirements))
