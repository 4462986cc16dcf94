"""Loaded by schemathesis: names that exist, and the few rules that the document gives in words."""

import re
import zlib

import schemathesis

# Rules between fields, or on a size's value, which a schema of each field cannot state.
IN_WORDS = re.compile(
    "and drain never does|equal_slices needs|is below cores of|is above the memory cap of"
    "|must be from 1Mi to 1024Ti|must be over 0% and at most 100%"
    "|must be from 1s to 3650d|is not a time; write one like|give user, tenant, gpu or label"
)
REAL = {"tenant": "job", "gpu": "1"}


@schemathesis.hook
def before_call(context, case, kwargs):
    """Most made-up names become real ones, or nearly every answer would be a 404."""
    for key, value in (case.path_parameters or {}).items():
        if zlib.crc32(ascii((value, case.query)).encode()) % 4 or value == "0":
            case.path_parameters[key] = REAL[key]


def _is_spelt_loosely(key, value) -> bool:
    """The API takes "2" for 2, and 1 or "yes" for true, as the config and the flags do."""
    if key in ("admission", "equal_slices"):
        return isinstance(value, str) or (value in (0, 1) and not isinstance(value, bool))
    if key == "swap":
        return isinstance(value, str) and value.strip().lower() in ("true", "false")
    if not isinstance(value, str) or key in ("gpu", "name", "command"):
        return False
    if key in ("memory", "memory_request", "extra_managed_memory"):
        return value != value.strip()
    return bool(re.fullmatch(r"\s*\+?[.0-9]+\s*", value))


@schemathesis.hook
def filter_failure(context, failure, case, response):
    """True keeps the failure."""
    kind = type(failure).__name__
    if kind == "RejectedPositiveData":
        return not (response.status_code == 422 and IN_WORDS.search(response.text))
    if kind == "AcceptedNegativeData" and isinstance(case.body, dict):
        return not any(_is_spelt_loosely(*item) for item in case.body.items())
    return True
