"""Score tests of the independence of two items within the classes (Glas 1999; Oberski, van Kollenburg & Vermunt 2013).

The alternative multiplies each class's probability of the pair's categories c and d by exp(δ[c, d]). The variance of
the score is from the observed information, by Louis's formula, so it holds with gaps that are missing at random. In
small samples that can come near 0, so a share of the spread of the rows' efficient scores is its floor.
"""

import functools

import numpy as np

from fastem.inference.covariance import covariance_root
from fastem.inference.survey import SurveyDesign
from fastem.inputs.distinct import equal_rows
from fastem.inputs.stack import BLOCK
from fastem.mixture.analysis.scores import row_scores, row_statistics
from fastem.mixture.mixture import Mixture
from fastem.mixture.rows.reports import responsibilities
from fastem.mixture.rows.rows import Rows
from fastem.parallel.workers import Workers, spans

NO_TEST = np.nan, 0, np.nan
_MOST_CELLS = 2500
# A direction counts if it has this share of the pair's information, and the model leaves it this share of that.
_LEAST_POSSIBLE, _LEAST_LEFT = 1e-9, 1e-4
_VALUES_AT_ONCE = 1 << 21  # in an array for a batch of pairs
_KEPT_TERMS = 1 << 24  # rows times parameters, past which their statistics are made anew for each batch
_FEWEST_ROWS = 256  # in a block, so that matrix products are worth their while
_FLOOR = 0.6  # of the spread. In simulations, more made the tests conservative
_KEPT_SCORES, _FEWEST_KEPT_ROWS, _ROWS_PER_CELL = 1 << 19, 1000, 10  # a floor needs only a sample of the rows


def categorical_pairs(
    mixture: Mixture, sizes: np.ndarray, data: Rows, theta: np.ndarray, covariance: np.ndarray, survey: SurveyDesign
) -> np.ndarray:
    """`SurveyDesign.tested` for the first family's pairs, in the order of `np.triu_indices`."""
    first, second = np.triu_indices(len(sizes), 1)
    if np.sort(sizes)[-2:].prod() > _MOST_CELLS:
        raise ValueError(f"local_dependence needs pairs of items of at most {_MOST_CELLS:,} cells")
    tests = _ScoreTests(mixture, sizes, data, theta, covariance, survey)
    found, batches = np.tile(NO_TEST, (len(first), 1)), []
    for alike in equal_rows(sizes[np.column_stack([first, second])]):
        if n_contrasts := int((sizes[first[alike[0]]] - 1) * (sizes[second[alike[0]]] - 1)):
            n_values = n_contrasts * max(mixture.n_components * max(data.n_rows, 4 * n_contrasts), len(theta))
            batches += [alike[part] for part in spans(len(alike), _VALUES_AT_ONCE // n_values)]

    def test(pairs: np.ndarray) -> None:
        found[pairs] = tests.of_pairs(first[pairs], second[pairs])

    Workers().map(test, batches)
    return found


class _ScoreTests:
    """In the subscripts, p is a pair, k a class, a and b answers (with gaps last), c and d categories, and x and y
    contrasts of the pair's cells. Rows, r, are the last axis, as NumPy is slow along a short one.
    """

    def __init__(
        self,
        mixture: Mixture,
        sizes: np.ndarray,
        rows: Rows,
        theta: np.ndarray,
        covariance: np.ndarray,
        survey: SurveyDesign,
    ) -> None:
        self._survey = survey
        self._mixture, self._sizes, self._rows, self._theta = mixture, sizes, rows, theta
        self._digits, shares = np.ascontiguousarray(rows.tables()[0].T), responsibilities(rows, theta)
        self._shares = np.ascontiguousarray(shares.T)
        self._masses, self._firsts = rows.weights * self._shares, 1 + np.cumsum(sizes) - sizes
        self._class_sizes, n = self._masses.sum(axis=1), mixture.n_components
        self._root, self._signs = covariance_root(covariance)
        self._terms_of = functools.partial(row_statistics, mixture, rows, theta)
        self._terms = (
            np.ascontiguousarray(self._terms_of(slice(None))) if rows.n_rows * len(theta) < _KEPT_TERMS else None
        )
        # The posterior covariance of each class's size with each count.
        self._with_sizes = np.zeros((n, len(theta)))
        for part in _blocks(np.arange(rows.n_rows), len(theta)):
            self._with_sizes += self._with_counts(part, np.eye(n)[..., None] - self._shares[:, None, part])
        most = max(_KEPT_SCORES // len(theta), _FEWEST_KEPT_ROWS, _ROWS_PER_CELL * np.sort(sizes)[-2:].prod())
        self._kept, self._kept_weights = _sample(rows.weights, rows.n_rows if survey.is_sampled else most)
        self._kept_scores = np.vstack(
            [row_scores(mixture, rows, theta, part, shares[part]) for part in _blocks(self._kept, len(theta))]
        )

    def _with_counts(self, rows: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """Over these rows, the posterior covariance of some figures with each count: (figures, size).

        `deviations` is (figures, classes, rows): each figure in each class, less its posterior mean.
        """
        amounts = deviations * self._masses.take(rows, axis=1)
        terms = self._terms_of(rows) if self._terms is None else self._terms.take(rows, axis=0)
        if terms.shape[2] == 1:
            sums = (amounts.reshape(-1, len(rows)) @ terms[..., 0]).reshape(*amounts.shape[:2], -1).swapaxes(1, 2)
        else:
            sums = np.einsum("fkr,rak->fak", amounts, terms, optimize=True)
        return sums.reshape(len(amounts), -1)

    def of_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The tests of pairs whose items have the same numbers of categories."""
        mixture, n_pairs, n = self._mixture, len(first), self._mixture.n_components
        features = [self._firsts[items, None] + np.arange(self._sizes[items[0]]) for items in (first, second)]
        p, q = (mixture.matrices(self._theta)[own].swapaxes(1, 2) for own in features)
        n_first, n_second, sizes = p.shape[2], q.shape[2], self._class_sizes
        # Each row's answers to each pair, numbered across the pairs, and each class's expected rows by them.
        n_answers = (n_first + 1) * (n_second + 1)
        answers = self._digits[first] * np.intp(n_second + 1) + self._digits[second]
        answers += n_answers * np.arange(n_pairs)[:, None]
        table = np.array(
            [np.bincount(answers.ravel(), np.tile(own, n_pairs), n_pairs * n_answers) for own in self._masses]
        )
        table = table.reshape(n, n_pairs, n_first + 1, n_second + 1).swapaxes(0, 1)

        # The categories, and then the contrasts, as each class expects them from a row's answers.
        left, right, basis = _completions(p), _completions(q), _interactions(p, q, sizes)
        expected = np.einsum("pkac,pkbd,pcdx->pkabx", left, right, basis, optimize=True)
        means = expected[:, :, -1, -1]
        by_answers = expected.transpose(4, 1, 0, 2, 3).reshape(-1, n, n_pairs * n_answers)

        def of_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Their expected contrasts (p, x, k, r), and the posterior means of those."""
            guesses = np.moveaxis(by_answers.take(answers.take(rows, axis=1), axis=2), 2, 0)
            return guesses, np.einsum("pxkr,kr->pxr", guesses, self._shares.take(rows, axis=1))

        score = np.einsum("pkab,pkabx->px", table, expected) - sizes @ means

        # Louis's information: that of known classes, less the posterior variance of the score.
        shortfall = np.einsum("k,pkc,pkd->pcd", sizes, p, q) - (left.swapaxes(2, 3) @ table @ right).sum(axis=1)
        information = _weighted_squares(shortfall, basis) + _weighted_squares(table, expected)
        information -= means.swapaxes(1, 2) @ (np.diag(sizes) + self._with_sizes[:, :n]) @ means
        crossed = -means.swapaxes(1, 2) @ self._with_sizes
        has_gap = ((self._digits[first] == n_first) | (self._digits[second] == n_second)).any(axis=0)
        for rows in _blocks(np.flatnonzero(has_gap), max(score.size * n, len(self._theta) // n)):
            guesses, mean_guesses = of_rows(rows)
            deviations = np.subtract(guesses, mean_guesses[:, :, None], order="C")
            with_guesses = self._with_counts(rows, deviations.reshape(score.size, n, -1)).reshape(crossed.shape)
            crossed += with_guesses
            mixed, deviations = with_guesses[..., :n] @ means, deviations.reshape(*score.shape, -1)
            squares = (deviations * self._masses.take(rows, axis=1).ravel()) @ deviations.swapaxes(1, 2)
            information += mixed + mixed.swapaxes(1, 2) - squares

        # The score's slope in the model's parameters: through the responsibilities, and directly.
        slopes = mixture.space.blocks.gradient(self._theta, crossed).reshape(*score.shape, -1, n)
        along_second = np.einsum("pkb,pkbd->pkd", table[:, :, -1], right) - sizes[:, None] * q
        along_first = np.einsum("pka,pkac->pkc", table[..., -1], left) - sizes[:, None] * p
        slopes[np.arange(n_pairs)[:, None], :, features[0]] += np.einsum("pcdx,pkd->pcxk", basis, along_second)
        slopes[np.arange(n_pairs)[:, None], :, features[1]] += np.einsum("pcdx,pkc->pdxk", basis, along_first)
        slopes = slopes.reshape(score.size, -1) @ self._root
        influences = slopes * self._signs @ self._root.T
        slopes = slopes.reshape(*score.shape, -1)
        observed = information - slopes * self._signs @ slopes.swapaxes(1, 2)

        # Each row's score, less the part that the estimates take up.
        efficient = (influences @ self._kept_scores.T).reshape(*score.shape, -1)
        for part in spans(len(self._kept), max(BLOCK // (score.size * n), _FEWEST_ROWS)):
            rows = self._kept[part]
            efficient[..., part] += of_rows(rows)[1] - means.swapaxes(1, 2) @ self._shares.take(rows, axis=1)
        spread = (efficient * self._kept_weights) @ efficient.swapaxes(1, 2)
        whitening, dfs = _score_whitening(observed, _FLOOR * spread)
        statistics = ((score[:, None] @ whitening) ** 2).sum(axis=(1, 2))
        tests = self._survey.tested(
            statistics, dfs, lambda: [(self._kept_weights, efficient.swapaxes(1, 2) @ whitening)]
        )
        is_testable = table[:, :, :-1, :-1].any(axis=(1, 2, 3)) & (dfs > 0)
        return np.where(is_testable[:, None], tests, NO_TEST)


def _blocks(rows: np.ndarray, n_per_row: int) -> list[np.ndarray]:
    return [rows[part] for part in spans(len(rows), max(BLOCK // max(n_per_row, 1), _FEWEST_ROWS)) if len(rows)]


def _completions(probs: np.ndarray) -> np.ndarray:
    """The chance of each category given an answer: (pairs, classes, answers, categories)."""
    n = probs.shape[2]
    return np.concatenate([np.broadcast_to(np.eye(n), (*probs.shape[:2], n, n)), probs[:, :, None]], axis=2)


def _weighted_squares(weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """For each pair, the sum of weights (pairs or 1, ...) times the squares of vectors (pairs, ..., contrasts)."""
    vectors = vectors.reshape(len(vectors), -1, vectors.shape[-1])
    return vectors.swapaxes(1, 2) @ (weights.reshape(len(weights), -1, 1) * vectors)


def _sample(weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """All rows, or if they are too many a systematic sample, with weights of the same total."""
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    step = weights.sum() / most
    rows, times = np.unique(np.searchsorted(weights.cumsum(), (np.arange(most) + 0.5) * step), return_counts=True)
    return rows, times * step


def _score_whitening(observed: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With its rank. Along each of the axes that the two variances share, the larger counts."""
    values, axes = np.linalg.eigh(observed)
    totals, axes = np.linalg.eigh(axes * np.maximum(values, 0)[:, None] @ axes.swapaxes(1, 2) + spread)
    whitening = _whitening(totals, axes, totals > _LEAST_LEFT)
    parts, axes = np.linalg.eigh(whitening.swapaxes(1, 2) @ spread @ whitening)
    return whitening @ axes / np.sqrt(np.maximum(parts, 1 - parts))[:, None], (totals > _LEAST_LEFT).sum(axis=1)


def _interactions(p: np.ndarray, q: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Contrasts of each pair's cells that have no main effects, with unit information if classes were known."""
    n_first, n_second = p.shape[2], q.shape[2]
    spreads = [own[..., None] * (np.eye(own.shape[2]) - own[:, :, None]) for own in (p, q)]
    information = np.einsum("k,pkac,pkbd->pabcd", sizes, *spreads).reshape(len(p), n_first * n_second, -1)
    values, axes = np.linalg.eigh(information)
    basis = _whitening(values, axes, values > _LEAST_POSSIBLE * np.maximum(values[:, -1:], 1e-3))
    return basis[..., n_first + n_second - 1 :].reshape(len(p), n_first, n_second, -1)


def _whitening(values: np.ndarray, axes: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Eigenvectors over the roots of their values, or zeros."""
    return axes * (is_kept / np.sqrt(np.where(is_kept, values, 1)))[:, None]
