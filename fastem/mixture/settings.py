"""What the user says of any mixture."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from fastem.hints import ParamsLike
from fastem.inputs.checks import brief, whole_number
from fastem.problem.model import Model
from fastem.problem.params import Params

MOST_COMPONENTS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class MixtureSettings(Model):
    n_components: int
    equal: ParamsLike | None = field(default=None, kw_only=True)

    _keys: ClassVar[tuple[str, ...]]  # of its components' parameters

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("n_components", whole_number(self.n_components, "n_components", 1, MOST_COMPONENTS))
        if self.equal is not None:
            if not isinstance(self.equal, Mapping) or set(self.equal) - set(self._keys):
                keys = " or ".join(map(repr, self._keys))
                raise TypeError(f"equal must be a dict with the key {keys}, not {brief(self.equal)}")
            self._set("equal", Params(copy.deepcopy(dict(self.equal))) or None)

    @property
    def _markers(self) -> tuple:
        """What marks a gap in any column."""
        return ()
