"""EM in NumPy as an expert would write it: matrix products on blocks that stay in cache, and no per-row Python."""

import numpy as np
from scipy import optimize, special

BLOCK = 4096


class Mixture:
    """Textbook EM for any of the three mixtures.

    `x` has each row's counts of all categories, and `sizes` how many belong to each item. Where every item is
    answered once, an item's first category is implied by the others, which saves its column.
    """

    def __init__(self, x, sizes, weights=None):
        self.first = np.cumsum(sizes) - sizes
        self.item = np.repeat(np.arange(len(sizes)), sizes)
        self.implied = len(sizes) > 1 and x.sum(dtype=np.int64) == len(x) * len(sizes)
        self.kept = np.delete(np.arange(x.shape[1]), self.first if self.implied else [])
        self.blocks = []
        for start in range(0, len(x), BLOCK):
            rows = x[start : start + BLOCK]
            features = np.vstack([np.ones(len(rows)), rows.T[self.kept]])
            self.blocks.append((features, 1.0 if weights is None else weights[start : start + BLOCK]))

    def _coefficients(self, weights, probs):
        logs = np.log(np.maximum(probs, 1e-300))
        reference = logs[:, self.first] * self.implied
        return np.column_stack(
            [np.log(weights) + reference.sum(axis=1), (logs - reference[:, self.item])[:, self.kept]]
        )

    def _posteriors(self, weights, probs):
        coefficients = self._coefficients(weights, probs)
        for features, frequency in self.blocks:
            joint = coefficients @ features
            peak = joint.max(axis=0)
            np.exp(np.maximum(np.subtract(joint, peak, out=joint), -300, out=joint), out=joint)
            density = joint.sum(axis=0)
            self.loglik += np.sum(frequency * (peak + np.log(density)))
            joint *= frequency / density
            yield features, joint

    def predict_proba(self, weights, probs):
        self.loglik = 0
        return np.hstack([shares for _, shares in self._posteriors(weights, probs)]).T

    def step(self, weights, probs):
        self.loglik = 0
        moments = sum(shares @ features.T for features, shares in self._posteriors(weights, probs))
        counts = np.zeros(probs.shape)
        counts[:, self.kept] = moments[:, 1:]
        if self.implied:
            counts[:, self.first] = moments[:, :1] - np.add.reduceat(counts, self.first, axis=1)
        return moments[:, 0] / moments[:, 0].sum(), counts / np.add.reduceat(counts, self.first, axis=1)[:, self.item]

    def run(self, probs, iterations, step_below=0.0):
        """From equal weights. Returns the weights and `probs` (components, categories)."""
        weights = np.full(len(probs), 1 / len(probs))
        for _ in range(iterations):
            before, (weights, probs) = probs, self.step(weights, probs)
            if abs(probs - before).max() < step_below:
                break
        return weights, probs

    def stderr(self, weights, probs):
        """Of one item's `probs`, from the outer product of the scores: the cheapest estimate there is."""
        information, self.loglik = 0, 0
        for features, shares in self._posteriors(weights, probs):
            scores = (shares[:, None] * features).reshape(-1, features.shape[1])
            information += scores @ scores.T
        return np.linalg.pinv(information, hermitian=True).diagonal()


def of_coins(heads, tosses):
    if np.ndim(tosses) or tosses > len(heads):
        return Mixture(np.column_stack([heads, tosses - heads]), [2])
    values = np.arange(tosses + 1)
    return Mixture(np.column_stack([values, tosses - values]), [2], np.bincount(heads, minlength=tosses + 1))


def few_coins(heads, tosses, probs, iterations, step_below=0.0):
    """With few tosses nothing underflows, so a histogram and plain powers are quickest."""
    frequencies, values = np.bincount(heads, minlength=tosses + 1), np.arange(tosses + 1.0)
    rest, probs, sizes = tosses - values, np.array(probs)[:, None], np.ones((len(probs), 1))
    for _ in range(iterations):
        shares = sizes * probs**values * (1 - probs) ** rest
        shares *= frequencies / shares.sum(axis=0)
        before, sizes = probs, shares.sum(axis=1, keepdims=True)
        probs = shares @ values[:, None] / (tosses * sizes)
        if step_below and abs(probs - before).max() < step_below:
            break
    return probs[:, 0]


def of_items(responses, levels):
    """Codes are 0 to levels - 1, and anything else is a gap."""
    one_hot = responses[:, :, None] == np.arange(levels, dtype=responses.dtype)
    return Mixture(one_hot.reshape(len(responses), -1), [levels] * responses.shape[1])


def in_lockstep(step, start, data, chunk=8192):
    """Iterate many small fits at once, along the last axis, retiring each when its step is below 1e-8."""
    results = np.empty((len(start), data.shape[1]))
    for first in range(0, data.shape[1], chunk):
        own = np.ascontiguousarray(data[:, first : first + chunk], dtype=float)
        places, theta = first + np.arange(own.shape[1]), np.outer(start, np.ones(own.shape[1]))
        while len(places):
            following = step(theta, own)
            done, theta = abs(following - theta).max(axis=0) < 1e-8, following
            if done.any():
                results[:, places[done]] = theta[:, done]
                places, theta, own = places[~done], theta.compress(~done, axis=1), own.compress(~done, axis=1)
    return results


def many_two_coins(heads, tosses, start):
    """Both coins' probabilities, for each row of `heads`."""
    offsets = (tosses + 1) * np.arange(len(heads))[:, None]
    histograms = np.bincount((heads + offsets).ravel(), minlength=offsets.size * (tosses + 1)).reshape(len(heads), -1)
    values, n = np.arange(tosses + 1.0), heads.shape[1]

    def step(theta, counts):
        a, b, weight = theta
        # The second coin's odds grow by a constant factor with each head.
        odds, factor = (1 / weight - 1) * ((1 - b) / (1 - a)) ** tosses, b * (1 - a) / (a * (1 - b))
        trials, own = np.zeros((2, counts.shape[1]))
        for h in range(tosses + 1):
            first = counts[h] / (1 + odds)
            trials += first
            own += h * first
            odds *= factor
        return np.array([own / trials / tosses, (counts[-1] - own) / (n - trials) / tosses, trials / n])

    return in_lockstep(step, [*start, 0.5], np.vstack([histograms.T, histograms @ values]))[:2].T


def many_linkages(counts):
    def step(t, y):
        z1, z2 = y[0] * (1 - t) / (2 - t), y[2] * t / (1 + t)
        return (z2 + y[3]) / (z1 + z2 + y[1] + y[3])

    return in_lockstep(step, [0.5], counts.T)[0]


def draw_coins(rng, weights, probs, n, tosses):
    uniform = rng.random(n)
    coins = (uniform > weights[0]).view(np.uint8) if len(probs) == 2 else np.searchsorted(np.cumsum(weights), uniform)
    return rng.binomial(tosses, np.take(probs, coins))


def draw_items(rng, probs, n):
    """From equally likely classes."""
    limits = probs.cumsum(axis=2)[:, :, :-1]
    return (rng.random((n, probs.shape[1], 1)) > limits[rng.integers(0, len(probs), n)]).sum(axis=2, dtype=np.int8)


def _softmax(logits):
    """Down the first axis, in place."""
    logits -= logits.max(axis=0)
    np.exp(np.maximum(logits, -300, out=logits), out=logits)
    logits /= logits.sum(axis=0)
    return logits


def poisson_steps(counts, exposure, rates, iterations):
    blocks = [
        np.array([counts[i : i + 8192], exposure[i : i + 8192], np.ones(len(counts[i : i + 8192]))])
        for i in range(0, len(counts), 8192)
    ]
    weights = np.ones(len(rates))
    for _ in range(iterations):
        slopes = np.column_stack([np.log(rates), -rates, np.log(weights)])
        events, exposed, weights = sum(block @ _softmax(slopes @ block).T for block in blocks)
        rates = events / exposed
    return rates


def sparse_steps(counts, probs, iterations):
    probs, weights = probs.T, np.ones(len(probs))
    for _ in range(iterations):
        shares = _softmax((counts @ np.log(np.maximum(probs, 1e-300)) + np.log(weights)).T).T
        probs, weights = counts.T @ shares, shares.sum(axis=0)
        probs /= probs.sum(axis=0)
    return probs.T


def class_regression(responses, covariates, ones):
    """Binary items. Each iteration takes one Newton step on the coefficients."""
    x, z = responses.T.astype(float, order="C"), np.vstack([np.ones(len(responses)), covariates.T])
    n, coef = len(ones) - 1, np.zeros((len(ones), len(z)))
    products, change = (z[:, None] * z).reshape(-1, len(responses)), 1
    while change > 1e-8:
        logits, log_zeros = coef @ z, np.log1p(-ones)
        shares = _softmax((np.log(ones) - log_zeros) @ x + log_zeros.sum(axis=1, keepdims=True) + logits)
        chances = _softmax(logits)[1:]
        spread = (chances[:, None] * (np.eye(n)[..., None] - chances)).reshape(n * n, -1)
        information = (spread @ products.T).reshape(n, n, len(z), -1).swapaxes(1, 2).reshape(n * len(z), -1)
        step = np.linalg.solve(information, ((shares[1:] - chances) @ z.T).ravel())
        coef[1:] += step.reshape(n, -1)
        before, ones = ones, np.clip(shares @ x.T / shares.sum(axis=1, keepdims=True), 1e-15, 1 - 1e-15)
        change = max(abs(step).max(), abs(ones - before).max())
    return ones


def mixed_items(values, answers, means, iterations):
    """EM for Gaussian `values` and binary `answers`, with NaN for gaps, from unit variances and even chances."""
    n, has_gaps = values.shape[1], np.isnan(values).any()
    x, seen = np.nan_to_num(values), ~np.isnan(values[:, : n if has_gaps else 1])
    features = np.hstack([x, x * x, answers == 1, answers == 0, seen])
    blocks = [features[first : first + BLOCK // 2].T.copy() for first in range(0, len(x), BLOCK // 2)]
    weights, variances, ones = np.ones(len(means)), np.ones(means.shape), np.full((len(means), answers.shape[1]), 0.5)
    for _ in range(iterations):
        levels = -0.5 * (means**2 / variances + np.log(variances))
        levels = levels if has_gaps else levels.sum(axis=1, keepdims=True)
        slopes, sums, sizes = (
            np.hstack([means / variances, -0.5 / variances, np.log(ones), np.log1p(-ones), levels]),
            0,
            0,
        )
        for block in blocks:
            joint = slopes @ block + np.log(weights)[:, None]
            np.exp(np.maximum(np.subtract(joint, joint.max(axis=0), out=joint), -300, out=joint), out=joint)
            joint /= joint.sum(axis=0)
            sums, sizes = sums + joint @ block.T, sizes + joint.sum(axis=1)
        totals, squares, yes, no, n_seen = np.split(sums, np.cumsum([n, n, answers.shape[1], answers.shape[1]]), axis=1)
        weights, means, ones = sizes, totals / n_seen, yes / (yes + no)
        variances = squares / n_seen - means**2
    return means


def draw_mixed_items(rng, n, n_components, n_values, n_answers, gaps):
    """A table of Gaussian and then binary items, and the classes' means."""
    labels, means = rng.integers(n_components, size=n), rng.normal(size=(n_components, n_values))
    answers = rng.random((n, n_answers)) < rng.beta(3, 3, (n_components, n_answers))[labels]
    table = np.hstack([rng.normal(means[labels]), answers])
    return np.where(rng.random(table.shape) < gaps, np.nan, table), means


def poisson_regressions(counts, terms, effects, tol=1e-8):
    """EM with one Newton step on each component's effects. `terms` is (1 + predictors, rows)."""
    weights, products = np.full(len(effects), 1 / len(effects)), np.einsum("pr,qr->rpq", terms, terms)
    products, step = products.reshape(len(counts), -1), np.inf
    while np.abs(step).max() > tol:
        logs = effects @ terms
        means = np.exp(logs)
        shares = special.softmax(counts * logs - means + np.log(weights)[:, None], axis=0)
        information = ((shares * means) @ products).reshape(len(effects), len(terms), -1)
        step = np.linalg.solve(information, ((shares * (counts - means)) @ terms.T)[..., None])[..., 0]
        effects, weights = effects + step, shares.mean(axis=1)
    return effects


def beta_binomials(heads, tosses, shapes):
    """BFGS on the distinct rows, with tables of the gamma functions. `shapes` starts each component's a and b."""
    radix, k = tosses.max() + 1, shapes.shape[1]
    keys, frequencies = np.unique(tosses * radix + heads, return_counts=True)
    counts = np.array([keys % radix, keys // radix - keys % radix, keys // radix])

    def loss(x):
        (a, b), weights = np.exp(x[: 2 * k]).reshape(2, k), special.softmax(np.append(x[2 * k :], 0))
        starts = np.array([a, b, a + b])[..., None] + np.arange(radix)
        logs, slopes = (table - table[..., :1] for table in (special.gammaln(starts), special.psi(starts)))
        joint = logs[0].take(counts[0], 1) + logs[1].take(counts[1], 1) - logs[2].take(counts[2], 1)
        top = joint.max(axis=0)
        joint = np.exp(joint - top) * weights[:, None]
        totals = joint.sum(axis=0)
        joint *= frequencies / totals
        by_a, by_b, by_both = (
            np.einsum("kr,kr->k", joint, own.take(n, 1)) for own, n in zip(slopes, counts, strict=True)
        )
        gradient = [a * (by_a - by_both), b * (by_b - by_both), (joint.sum(axis=1) - len(heads) * weights)[:-1]]
        return -frequencies @ (top + np.log(totals)) / len(heads), -np.concatenate(gradient) / len(heads)

    x = optimize.minimize(loss, np.append(np.log(shapes), np.zeros(k - 1)), jac=True, tol=1e-7).x
    return special.expit(x[:k] - x[k : 2 * k])
