"""The API server's rules for object names, label keys and label values."""

import re

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")

NAME_RULE = 'use at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end'
SUBDOMAIN_RULE = 'use lower-case letters, digits, "-" and ".", with a letter or digit at each end'


def is_subdomain(text: str) -> bool:
    """Whether the text can be an object's name, or the part of a label key before the slash."""
    return len(text) <= 253 and _SUBDOMAIN.fullmatch(text) is not None


def is_name(text: str) -> bool:
    """Whether the text can be a label's value, or the part of a label key after the slash."""
    return _NAME.fullmatch(text) is not None


def is_qualified_name(text: str) -> bool:
    """Whether the text can be a label key, a taint key or a resource name, such as `example.com/zone`."""
    prefix, slash, name = text.rpartition("/")
    return is_name(name) and (not slash or is_subdomain(prefix))
