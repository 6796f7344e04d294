"""The base class that gives feature specs and ops a repr that can be pasted as code."""

import dataclasses
import math
from typing import Any


class PrintedAsCode:
    """A mixin for frozen dataclasses that normalize their arguments in `__post_init__`."""

    def _set(self, **values: Any) -> None:
        """Assign fields, although the dataclass is frozen."""
        self.__dict__.update(values)

    def __repr__(self) -> str:
        """Omit defaults, and print leading required arguments and a shape positionally."""
        arguments = []
        positional = True
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            positional &= not field.kw_only and field.default in (dataclasses.MISSING, ())
            if value == field.default:
                positional = False
            else:
                arguments.append(_code(value) if positional else f"{field.name}={_code(value)}")
        return f"{type(self).__name__}({', '.join(arguments)})"


def _code(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_code, value))}]"
    has_no_literal = isinstance(value, float) and not math.isfinite(value)
    return f"float('{value}')" if has_no_literal else repr(value)
