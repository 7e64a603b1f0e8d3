"""Parsing a polynomial. The text is never evaluated."""

import re
from fractions import Fraction
from typing import NamedTuple, NoReturn

LONGEST_TEXT, DEEPEST_NESTING, HIGHEST_DEGREE = 200_000, 100, 200
_MOST_BITS = 4000  # of a constant's numerator and denominator

Number = int | Fraction


class Sum(NamedTuple):
    terms: tuple[Expression, ...]


class Product(NamedTuple):
    factors: tuple[Expression, ...]


type Expression = Number | str | Sum | Product

_SPELLINGS = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "（": "(", "）": ")"})
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"(?P<number>{_NUMBER})|(?P<name>[^\W\d][\w.]*'*)|(?P<symbol>\*\*|\S)")


class Parsed(NamedTuple):
    expression: Expression
    names: list[str]  # in order of appearance


def parse(text: str) -> Parsed:
    """Raises a ValueError that completes the sentence "The cell ..."."""
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"is {len(text):,} characters long; the limit is {LONGEST_TEXT:,}")
    text = re.sub(f"[{_SUPERSCRIPTS}]+", _as_power, text)
    parser = _Parser(text.translate(_SPELLINGS))
    expression, _ = parser.sum(0)
    if parser.token:
        parser.refuse("an operator such as * or +")
    return Parsed(expression, list(parser.names))


def _as_power(superscripts: re.Match[str]) -> str:
    return "^" + "".join(str(_SUPERSCRIPTS.index(digit)) for digit in superscripts[0])


class _Parser:
    """Recursive descent. Each rule returns an expression, with its constants folded, and its degree."""

    def __init__(self, text: str) -> None:
        self._tokens = _TOKEN.finditer(text)
        self.names: dict[str, None] = {}
        self.token, self._kind, self._position = "", "", 0
        self._take()

    def _take(self) -> str:
        """Move on to the next token, and return the one that was current."""
        taken = self.token
        if match := next(self._tokens, None):
            self.token = match[0]
            self._kind = str(match.lastgroup)
            self._position = match.start()
        else:
            self.token = self._kind = ""
        return taken

    def refuse(self, expected: str) -> NoReturn:
        found = f"{self.token[:20]!r} at character {self._position + 1}" if self.token else "the end"
        raise ValueError(f"is not a polynomial: expected {expected}, but found {found}")

    def sum(self, depth: int) -> tuple[Expression, int]:
        parts = [self._product(depth)]
        while self.token in ("+", "-"):
            parts.append(self._product(depth))
        terms = tuple(term for term, _ in parts)
        degree = max(own for _, own in parts)
        if degree > 0:
            expression = terms[0] if len(terms) == 1 else Sum(terms)
            return expression, degree
        total: Number = 0
        for term in terms:
            total = _bounded(total + term)  # type: ignore[operator]
        return total, 0

    def _product(self, depth: int) -> tuple[Expression, int]:
        constant: Number = 1
        factors: list[Expression] = []
        degree = 0
        divides = False
        while True:
            while self.token in ("+", "-"):
                if self._take() == "-":
                    constant = -constant
            factor, its_degree = self._power(depth)
            if divides and (its_degree or factor == 0):
                raise ValueError(f"is not a polynomial: it divides by {'a parameter' if its_degree else 'zero'}")
            if isinstance(factor, Number):
                constant = _bounded(Fraction(constant) / factor if divides else constant * factor)
            else:
                factors.append(factor)
            degree = _limited(degree + its_degree)
            if self.token not in ("*", "/"):
                expression = Product((constant, *factors)) if factors else constant
                return expression, degree
            divides = self._take() == "/"

    def _power(self, depth: int) -> tuple[Expression, int]:
        if depth > DEEPEST_NESTING:
            raise ValueError(f"is nested more than {DEEPEST_NESTING} deep, which is the limit")
        base, degree = self._atom(depth)
        if self.token not in ("^", "**"):
            return base, degree
        self._take()
        exponent = -1 if self.token == "-" else self._power(depth + 1)[0]
        if not isinstance(exponent, int) or exponent < 0:
            raise ValueError("is not a polynomial: an exponent must be a whole number from 0 up")
        _limited(exponent * max(degree, 1))
        if isinstance(base, Number):
            return _bounded(base**exponent), 0
        if exponent == 0:
            return 1, 0
        return Product((base,) * exponent), degree * exponent

    def _atom(self, depth: int) -> tuple[Expression, int]:
        if self._kind == "number":
            digits, _, exponent = self.token.lower().partition("e")
            if len(digits) > 100 or len(exponent) > 3:
                self.refuse("a shorter number")
            return _bounded(Fraction(self._take())), 0
        if self._kind == "name":
            name = self._take()
            if self.token == "(":
                raise ValueError(f"is not a polynomial: {name[:20]}(...) is a function, or lacks a *")
            self.names[name] = None
            return name, 1
        if self.token != "(":
            self.refuse("a number, a name or (")
        self._take()
        inner = self.sum(depth + 1)
        if self.token != ")":
            self.refuse("an operator or )")
        self._take()
        return inner


def _limited(degree: int) -> int:
    if degree > HIGHEST_DEGREE:
        raise ValueError(f"has a degree or exponent above {HIGHEST_DEGREE}, which is the limit")
    return degree


def _bounded(number: Number) -> Number:
    if number.numerator.bit_length() + number.denominator.bit_length() > _MOST_BITS:
        raise ValueError("has a number with too many digits")
    return number.numerator if number.denominator == 1 else number
