"""The read-only dict that results are keyed in."""

from typing import Any, NoReturn

from fastem.solver.layout import Named, Value


class Params(Named[Value]):
    """A dict that cannot be changed."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a fit's values cannot be changed; dict(values) gives a copy that can")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple:
        return type(self), (dict(self),), vars(self)
