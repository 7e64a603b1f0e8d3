"""The keywords that many calls share: each one's default and meaning, stated once."""

import difflib
import functools
import inspect
import typing
from annotationlib import Format
from collections.abc import Callable
from typing import cast

_KEYWORDS: dict[str, tuple[object, str, str]] = {
    "sample_weight": (None, "array_like", "Each row's weight."),
    "weight_type": (
        None,
        '{"frequency", "sampling"}',
        "Repeats of the row, or survey weights. Needed unless the rows are a table.",
    ),
    "clusters": (None, "array_like", "In a survey, each row's first-stage cluster, by any label within its stratum."),
    "strata": (None, "array_like", "In a survey, each row's stratum, by any label."),
    "labels": (None, "array_like", "Each row's known component: its number or -1, or its name or None."),
    "groups": (None, "array_like", "Each row's group, by any label. Each group has its own weights."),
    "varying": (None, "list or True", "For latent classes with groups: the items whose parameters differ by group."),
    "covariates": (None, "array_like or data frame", "What each row's weights depend on, by a multinomial logit."),
    "predictors": (None, "array_like or data frame", "What a chance or rate depends on within each component."),
    "units": (None, "array_like", "Each row's unit, by any label. The rows of a unit share their component."),
    "method": ("auto", '{"auto", "em", "hard"}', "EM with safeguarded jumps, textbook EM, or hard assignment."),
    "init": (
        None,
        "dict",
        "One start, keyed like `params`. What it leaves out starts in the middle. Replicates may each have one.",
    ),
    "n_starts": (None, "int", "How many starts to spend. By default one with `init`, or else as many as it takes."),
    "seed": (0, "int, SeedSequence, Generator or None", "For the starts. None draws fresh entropy."),
    "tol": (1e-8, "float", "A bound on the distance from the maximum, in any parameter. 0 runs `max_iter` steps."),
    "max_iter": (10_000, "int", "The most iterations of one start."),
    "trace": (False, "bool", "Whether to keep the winning start's path in `fit.trace`."),
    "n_threads": (None, "int", "By default, the cores that the process may use. Threads never change a result."),
    "progress": (None, "bool", "Whether to show a bar. By default, after two seconds in a terminal or a notebook."),
    "executor": (None, "concurrent.futures.Executor or Dask client", "Where to run the parts of a job of many fits."),
    "heads": (None, "array_like", "The data of coins, by name."),
    "counts": (None, "array_like", "The data of dice or Poisson counts, by name."),
    "responses": (None, "array_like or data frame", "The data of latent classes, by name."),
    "tosses": (None, "int or array_like", "For coins, or to draw dice: the tosses of each row."),
    "exposure": (None, "float or array_like", "For Poisson counts: the exposure of each row."),
    "equal": (None, "dict", "Whole numbers shaped like the components' parameters. Those with one number are tied."),
    "fixed": (None, "dict", "Values to hold constant, keyed like `params`. NaN stays free."),
    "pseudocount": (0.0, "float", "Added to every expected count."),
    "categories": (None, "list, list of lists or dict", "For latent classes: the items' categories."),
    "families": (None, "str or dict", "For latent classes: which items are Gaussian or Poisson."),
    "overdispersed": (False, "bool", "For coins and counts: whether chances or rates vary within a component."),
    "missing": (None, "value, list or dict", "For latent classes: what marks a gap."),
}
DEFAULTS = {name: default for name, (default, _, _) in _KEYWORDS.items()}


def spelled_out[Call: Callable[..., object]](call: Call) -> Call:
    """For a call that ends in `**name: Unpack[SomeOptions]`: show those keywords in `help()`, and refuse others.

    Their descriptions replace the line `**name` of its docstring.
    """
    signature = inspect.signature(call, annotation_format=Format.FORWARDREF)  # its class is not yet defined
    *parameters, rest = signature.parameters.values()
    types = typing.get_args(rest.annotation)[0].__annotations__
    shared = [name for name in _KEYWORDS if name in types]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=DEFAULTS[name], annotation=types[name])
        for name in shared
    ]
    known = {parameter.name for parameter in parameters}

    @functools.wraps(call)
    def checked(*arguments: object, **keywords: object) -> object:
        if not known.issuperset(keywords):
            name = min(keywords.keys() - known)
            similar = difflib.get_close_matches(name, known, 1)
            hint = f". Did you mean {similar[0]!r}?" if similar else ""
            raise TypeError(f"{call.__qualname__}() got an unexpected keyword argument {name!r}{hint}")
        return call(*arguments, **keywords)

    described = "\n".join(_described(name) for name in shared)
    checked.__doc__ = inspect.cleandoc(call.__doc__ or "").replace(f"**{rest.name}", described)
    vars(checked)["__signature__"] = signature.replace(parameters=parameters)
    return cast(Call, checked)


def _described(name: str) -> str:
    default, kind, meaning = _KEYWORDS[name]
    if_omitted = "optional" if default is None else f"default {default!r}"
    return f"{name} : {kind}, {if_omitted}\n    {meaning}"
