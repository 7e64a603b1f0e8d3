"""What all models share as descriptions: their constraints, and how they print and compare."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import ClassVar

from fastem.hints import ParamsLike
from fastem.inputs.checks import brief, real_number
from fastem.problem.params import Params


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """An immutable description. It holds no data and no estimates."""

    fixed: ParamsLike | None = field(default=None, kw_only=True)
    pseudocount: float = field(default=0.0, kw_only=True)

    _kind: ClassVar[str]  # see `Named`

    def __post_init__(self) -> None:
        if self.fixed is not None and not isinstance(self.fixed, Mapping):
            raise TypeError(f"fixed must be a dict keyed like params, not {brief(self.fixed)}")
        fixed: Params[object] = Params({str(key): copy.deepcopy(value) for key, value in (self.fixed or {}).items()})
        fixed.source = getattr(self.fixed, "source", None)
        self._set("fixed", fixed or None)
        self._set("pseudocount", real_number(self.pseudocount, "pseudocount", 1e15))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _settings(self) -> dict[str, object]:
        """The arguments that differ from their defaults, as plain values."""
        settings = {}
        for each in sorted(fields(self), key=lambda each: bool(each.kw_only)):
            value = _plain(getattr(self, each.name))
            if value != _plain(each.default):
                settings[each.name] = value
        return settings

    def __repr__(self) -> str:
        arguments = [f"{name}={brief(value)}" for name, value in self._settings().items()]
        if len(fields(self)) > len(fields(Model)):  # a model's own first argument needs no name
            arguments[0] = arguments[0].partition("=")[2]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other._settings()) == repr(self._settings())

    def __hash__(self) -> int:
        return hash(repr(self._settings()))


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value
