"""Writing a polynomial in probabilities as a sum of positive terms: its latent split.

Variables are entries of the parameter vector, so t and 1 − t are two variables that sum to one. What the
user wrote is kept wherever it is already positive. Anything else is expanded exactly and made homogeneous
in one simplex at a time, which gives Bernstein's coefficients. By Pólya's theorem those turn positive at
a high enough degree if the polynomial is positive; one that touches zero inside, as (1 − 2t)² does, has
no split at all.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fastem.trees.parser import Expression, Number, Product, Sum

type Polynomial = dict[tuple[int, ...], Number]  # sorted variables, with repeats: coefficient

MOST_WORK = 1_500_000  # operations on terms, for one cell
_EXTRA_DEGREES = (0, 1, 2, 4, 8, 16, 32, 64)


def _operands(node: Sum | Product) -> tuple[Expression, ...]:
    return node.terms if isinstance(node, Sum) else node.factors


class Splitter:
    """`entries` gives each name's variable, and `simplexes` the groups of variables that sum to one."""

    def __init__(self, entries: Mapping[str, int], simplexes: Sequence[Sequence[int]]) -> None:
        self._entries, self._simplexes = entries, simplexes
        self._owner = {p: s for s, simplex in enumerate(simplexes) for p in simplex}
        self._work = 0

    def split(self, expression: Expression) -> Polynomial:
        """Raises a ValueError that completes the sentence "The cell ..."."""
        self._work = 0
        if point := self._negative_point(expression):
            raise ValueError(f"can be negative, as at {point}. Names that sum to one belong in simplexes=")
        terms = self._positive(expression)
        if terms is None:
            raise ValueError("has no split into positive terms, as it touches or nearly touches zero between 0 and 1")
        return terms

    def _negative_point(self, expression: Expression) -> str | None:
        """A point where the expression is negative, if one of 64 random ones is. Half of them lie near corners."""
        rng = np.random.default_rng(0)
        used: set[str] = set()
        points: dict[int, np.ndarray] = {}

        def evaluate(node: Expression) -> tuple:
            """The value at each point, and a bound on the size of its parts."""
            if isinstance(node, str):
                p = self._entries[node]
                if p not in points:
                    simplex = self._simplexes[self._owner[p]]
                    amounts = rng.random((len(simplex), 64)) ** np.repeat([1, 40], 32)
                    points.update(zip(simplex, amounts / amounts.sum(axis=0), strict=True))
                used.add(node)
                return points[p], points[p]
            if isinstance(node, Number):
                if abs(node.numerator) > 10**100 * node.denominator:
                    raise ValueError("has a number too large for a probability")
                return float(node), abs(float(node))
            operands = _operands(node)
            self._spend(len(operands))
            values, sizes = zip(*map(evaluate, operands), strict=True)
            return (sum(values), sum(sizes)) if isinstance(node, Sum) else (math.prod(values), math.prod(sizes))

        with np.errstate(all="ignore"):
            value, size = evaluate(expression)
            negative = np.atleast_1d(value < -1e-9 * size)
        if not negative.any():
            return None
        values = (f"{name} = {points[self._entries[name]][negative.argmax()]:.2f}" for name in sorted(used)[:8])
        return ", ".join(values) or "any point"

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MOST_WORK:
            raise ValueError(
                f"takes more than {MOST_WORK:,} steps to split, which is the limit. Write it as a sum of branches"
            )

    def _add(self, polynomials: Iterable[Polynomial]) -> Polynomial:
        total: Polynomial = {}
        for polynomial in polynomials:
            self._spend(len(polynomial))
            for monomial, coefficient in polynomial.items():
                total[monomial] = total.get(monomial, 0) + coefficient
        return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}

    def _multiply(self, polynomials: Iterable[Polynomial]) -> Polynomial:
        product: Polynomial = {(): 1}
        for factor in polynomials:
            self._spend(len(product) * len(factor))
            product = self._add(
                [{tuple(sorted(left + right)): a * b for left, a in product.items()} for right, b in factor.items()]
            )
        return product

    def _combine(self, node: Sum | Product, parts: list) -> Polynomial:
        return self._add(parts) if isinstance(node, Sum) else self._multiply(parts)

    def _expand(self, node: Expression) -> Polynomial:
        if isinstance(node, str):
            return {(self._entries[node],): 1}
        if isinstance(node, Number):
            return {(): node} if node else {}
        return self._combine(node, [self._expand(part) for part in _operands(node)])

    def _positive(self, node: Expression) -> Polynomial | None:
        """The split of a node, or None. Where every operand has a split, the user's own form is kept."""
        if isinstance(node, Sum | Product):
            operands = _operands(node)
            parts = list(itertools.takewhile(lambda part: part is not None, map(self._positive, operands)))
            if len(parts) == len(operands):
                return self._combine(node, parts)
            if isinstance(node, Product) and isinstance(node.factors[0], Number) and node.factors[0] < 0:
                # As in -a*(b - 1)*(c - 1)*(d - 1): each factor may be the negative of something positive.
                return self._up_to_signs(node)
        return self._bernstein_split(self._expand(node))

    def _up_to_signs(self, node: Product) -> Polynomial | None:
        parts = []
        sign = 1
        for factor in node.factors:
            part = self._positive(factor)
            if part is None:
                negated = self._multiply([{(): -1}, self._expand(factor)])
                part = self._bernstein_split(negated)
                sign = -sign
            if part is None:
                return self._bernstein_split(self._expand(node))
            parts.append(part)
        return self._multiply(parts) if sign > 0 else None

    def _bernstein_split(self, polynomial: Polynomial) -> Polynomial | None:
        """Positive terms from Bernstein's coefficients, raising the degree until they are all positive, or None."""
        if all(coefficient > 0 for coefficient in polynomial.values()):
            return polynomial
        if all(coefficient < 0 for coefficient in polynomial.values()):
            return None
        owners = sorted({self._owner[p] for monomial in polynomial for p in monomial})
        options = ((self._simplexes[s], self._homogenise(polynomial, self._simplexes[s], 0)) for s in owners)
        simplex, groups = min(options, key=lambda option: sum(map(len, option[1].values())))  # the fewest terms
        for extra in _EXTRA_DEGREES:
            if extra:
                groups = self._homogenise(polynomial, simplex, extra)
            pieces = []
            for power, coefficient in groups.items():
                piece = self._bernstein_split(coefficient)
                if piece is None:
                    if len(set(power)) <= 1:  # a corner, whose value no higher degree changes
                        return None
                    break
                pieces.append(self._multiply([piece, {power: 1}]))
            else:
                merged = self._merge(self._add(pieces), simplex)
                return dict(sorted(merged.items(), key=lambda term: (len(term[0]), term[0])))
        return None

    def _homogenise(self, polynomial: Polynomial, simplex: Sequence[int], extra: int) -> dict[tuple, Polynomial]:
        """Pad each term with powers of the simplex's sum, 1. Returns the coefficient of each of its monomials."""
        by_power: dict[tuple, Polynomial] = {}
        for monomial, coefficient in polynomial.items():
            power = tuple([p for p in monomial if p in simplex])
            rest = tuple([p for p in monomial if p not in simplex]) if power else monomial
            by_power.setdefault(power, {})[rest] = coefficient
        degree = max(map(len, by_power)) + extra
        parts: dict[tuple, list[Polynomial]] = {}
        for power, rests in by_power.items():
            for padding, times in self._multiply([{(p,): 1 for p in simplex}] * (degree - len(power))).items():
                scaled = rests if times == 1 else {rest: times * value for rest, value in rests.items()}
                parts.setdefault(tuple(sorted(power + padding)), []).append(scaled)
        return {power: self._add(each) for power, each in parts.items()}

    def _merge(self, polynomial: Polynomial, simplex: Sequence[int]) -> Polynomial:
        """Turn m t + m (1 − t) into m: the less that is hidden, the faster EM converges."""
        pending = sorted(polynomial, key=len)
        while pending:
            monomial = pending.pop()
            if monomial not in polynomial or simplex[0] not in monomial:
                continue
            self._spend(len(simplex))
            place = monomial.index(simplex[0])
            rest = monomial[:place] + monomial[place + 1 :]
            family = [tuple(sorted((*rest, p))) for p in simplex]
            if shared := min(polynomial.get(member, 0) for member in family):
                for member in family:
                    polynomial[member] -= shared
                    if not polynomial[member]:
                        del polynomial[member]
                polynomial[rest] = polynomial.get(rest, 0) + shared
                pending.insert(0, rest)
        return polynomial
