"""The dicts that parameters and results are keyed in."""

from collections.abc import Mapping
from typing import Any, NoReturn

# What data told of a model's parameters, such as the columns' names, in values that JSON can hold.
type Shape = Mapping[str, Any]


class Named[Value](dict[Any, Value]):
    """Parameters or counts that know the kind of model that they are for, and its `Shape`."""

    source: tuple[str, Shape] | None = None


class Params[Value](Named[Value]):
    """A dict that cannot be changed."""

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError("a fit's values cannot be changed; dict(values) gives a copy that can")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple:
        return type(self), (dict(self),), vars(self)


def shape_behind(values: object, kind: str) -> Shape | None:
    """That of the fit or E step that these values are from, if they know it and its model is of this kind."""
    source = values.source if isinstance(values, Named) else None
    return source[1] if source is not None and source[0] == kind else None
