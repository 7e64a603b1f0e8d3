"""Slow, obvious EM in NumPy and SciPy, written from the textbook formulas and sharing nothing with fastem."""

import numpy as np
from scipy import special, stats


class Mixture:
    """Subclasses give each row's log-density under each component, and the weighted estimate of `probs`."""

    key = "probs"

    def __init__(self, data, sample_weight=None, labels=None, groups=None, covariates=None):
        self.data, self.groups, self.covariates = np.asarray(data), groups, covariates
        self.weights = np.ones(len(self.data)) if sample_weight is None else np.asarray(sample_weight, float)
        self.labels = np.full(len(self.data), -1) if labels is None else np.asarray(labels)

    def priors(self, params):
        if self.covariates is not None:
            terms = np.column_stack([np.ones(len(self.data)), self.covariates])
            return special.softmax(terms @ np.transpose(params["coef"]), axis=1)
        weights = np.asarray(params["weights"])
        return weights if self.groups is None else weights[np.unique(self.groups, return_inverse=True)[1]]

    def own(self, params):
        return np.asarray(params[self.key])

    def joint(self, params):
        with np.errstate(divide="ignore"):
            joint = self.log_densities(self.own(params)) + np.log(self.priors(params))
        allowed = (self.labels[:, None] < 0) | (self.labels[:, None] == np.arange(joint.shape[1]))
        return np.where(allowed, joint, -np.inf)

    def row_logliks(self, params):
        return special.logsumexp(self.joint(params), axis=1)

    def loglik(self, params):
        return self.weights @ np.where(self.weights > 0, self.row_logliks(params), 0)

    def responsibilities(self, params):
        return special.softmax(self.joint(params), axis=1)

    def step(self, params):
        shares = self.responsibilities(params) * self.weights[:, None]
        return {"weights": shares.sum(axis=0) / shares.sum(), self.key: self.estimate(shares)}


class Coins(Mixture):
    def __init__(self, heads, tosses, **keywords):
        super().__init__(heads, **keywords)
        self.tosses = np.broadcast_to(tosses, len(self.data))

    def log_densities(self, probs):
        return stats.binom.logpmf(self.data[:, None], self.tosses[:, None], probs)

    def estimate(self, shares):
        return (self.data @ shares) / (self.tosses @ shares)


class Dice(Mixture):
    def log_densities(self, probs):
        x = self.data.astype(float)
        coefficient = special.gammaln(x.sum(axis=1) + 1) - special.gammaln(x + 1).sum(axis=1)
        return coefficient[:, None] + special.xlogy(x[:, None], probs).sum(axis=2)

    def estimate(self, shares):
        counts = shares.T @ self.data
        return counts / counts.sum(axis=1, keepdims=True)


class Classes(Mixture):
    """Categories are 0, 1, ..., and -1 is a gap."""

    def log_densities(self, probs):
        picked = probs[:, np.arange(self.data.shape[1]), self.data]
        return np.log(np.where(self.data >= 0, picked, 1)).sum(axis=2).T

    def estimate(self, shares):
        counts = np.tensordot(shares.T, self.data[:, :, None] == np.arange(self.data.max() + 1), 1)
        return counts / counts.sum(axis=2, keepdims=True)


class Poisson(Mixture):
    key = "rates"

    def __init__(self, counts, exposure=1, **keywords):
        super().__init__(counts, **keywords)
        self.exposure = np.broadcast_to(exposure, len(self.data))

    def log_densities(self, rates):
        means = self.exposure[:, None, None] * rates.reshape(len(rates), -1)
        return stats.poisson.logpmf(self.data.reshape(len(self.data), 1, -1), means).sum(axis=2)

    def estimate(self, shares):
        return ((self.data.T @ shares) / (self.exposure @ shares)).T


class ColumnsOfCoins(Mixture):
    def __init__(self, heads, tosses, **keywords):
        super().__init__(heads, **keywords)
        self.tosses = np.broadcast_to(tosses, self.data.shape)

    def log_densities(self, probs):
        return stats.binom.logpmf(self.data[:, None], self.tosses[:, None], probs).sum(axis=2)

    def estimate(self, shares):
        return (shares.T @ self.data) / (shares.T @ self.tosses)


class MixedItems(Mixture):
    """Columns 0 and 3 are Gaussian, 1 is a count, and 2 and 4 are categorical. NaN is a gap."""

    key = "means"

    def __init__(self, data, **keywords):
        super().__init__(data, **keywords)
        self.values, self.counts = self.data[:, [0, 3]], self.data[:, [1]]
        self.items = Classes(np.nan_to_num(self.data[:, [2, 4]], nan=-1).astype(int))

    def own(self, params):
        return {key: np.asarray(values) for key, values in params.items()}

    def log_densities(self, params):
        values = stats.norm.logpdf(self.values[:, None], params["means"], np.sqrt(params["variances"]))
        counts = stats.poisson.logpmf(self.counts[:, None], params["rates"])
        return np.nansum(values, axis=2) + np.nansum(counts, axis=2) + self.items.log_densities(params["probs"])

    def step(self, params):
        shares = self.responsibilities(params) * self.weights[:, None]

        def mean(figures):
            return np.nansum(shares[..., None] * figures, axis=0) / (shares[..., None] * ~np.isnan(figures)).sum(axis=0)

        means = mean(self.values[:, None])
        return {
            "weights": shares.sum(axis=0) / shares.sum(),
            "probs": self.items.estimate(shares),
            "means": means,
            "variances": mean((self.values[:, None] - means) ** 2),
            "rates": mean(self.counts[:, None]),
        }


class Regression(Mixture):
    """Heads out of `tosses`, or else counts. Weights, labels and any design are given for each unit."""

    def __init__(self, counts, tosses=None, exposure=1, predictors=None, units=None, **keywords):
        self.counts, self.tosses, self.exposure, self.predictors = counts[:, None], tosses, exposure, predictors
        self.units = np.arange(len(counts)) if units is None else units
        super().__init__(np.unique(self.units), **keywords)

    def own(self, params):
        return {key: np.asarray(values) for key, values in params.items()}

    def means(self, params):
        if "effects" not in params:
            return params["probs" if self.tosses is not None else "rates"]
        eta = params["effects"][:, 0] + self.predictors @ params["effects"][:, 1:].T
        return np.exp(eta) if self.tosses is None else special.expit(eta)

    def by_row(self, params):
        means, dispersions = self.means(params), params.get("dispersions", 0.0)
        spread = np.where(dispersions > 0, dispersions, 0.5)
        if self.tosses is None:
            means = means * np.reshape(self.exposure, (-1, 1))
            plain = stats.poisson.logpmf(self.counts, means)
            dispersed = stats.nbinom.logpmf(self.counts, 1 / spread, 1 / (1 + spread * means))
        else:
            tosses, total = np.reshape(self.tosses, (-1, 1)), 1 / spread - 1
            plain = stats.binom.logpmf(self.counts, tosses, means)
            dispersed = stats.betabinom.logpmf(self.counts, tosses, means * total, (1 - means) * total)
        return np.where(dispersions > 0, dispersed, plain)

    def log_densities(self, params):
        return np.column_stack([np.bincount(self.units, own) for own in self.by_row(params).T])


class PairClustering:
    """Batchelder and Riefer's tree, with its E and M steps derived by hand."""

    CELLS = (("c*r", "(1-c)*u^2", "2*(1-c)*u*(1-u)", "c*(1-r) + (1-c)*(1-u)^2"), ("u", "1-u"))

    def __init__(self, counts):
        self.counts = np.asarray(counts, float)

    def loglik(self, params):
        c, r, u = params["c"], params["r"], params["u"]
        cells = [c * r, (1 - c) * u**2, 2 * (1 - c) * u * (1 - u), c * (1 - r) + (1 - c) * (1 - u) ** 2, u, 1 - u]
        return special.xlogy(self.counts, cells).sum()

    def step(self, params):
        c, r, u = params["c"], params["r"], params["u"]
        both, apart, one, none, recalled, lost = self.counts
        stored = none * c * (1 - r) / (c * (1 - r) + (1 - c) * (1 - u) ** 2)
        unclustered = apart + one + none - stored
        return {
            "c": (both + stored) / (both + stored + unclustered),
            "r": both / (both + stored),
            "u": (2 * apart + one + recalled) / (2 * unclustered + recalled + lost),
        }


def hessian(function, x, step=1e-4):
    """By central differences."""
    moves = np.eye(len(x)) * step
    corners = [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]
    sums = np.empty_like(moves)
    for a, b in zip(*np.tril_indices(len(x)), strict=True):
        sums[a, b] = sums[b, a] = sum(sign * function(x + i * moves[a] + j * moves[b]) for i, j, sign in corners)
    return sums / (4 * step**2)


def gradient(function, x, step=1e-6):
    """By central differences. The function may give an array, whose axes come first."""
    return np.stack([(function(x + move) - function(x - move)) / (2 * step) for move in np.eye(len(x)) * step], axis=-1)


def are_vectors(probs):
    return probs.ndim > 1 and np.allclose(probs.sum(axis=-1), 1)


class FreeParameters:
    """A mixture's params as a vector without constraints, for differences. Nothing may be fixed, tied or zero."""

    def __init__(self, params):
        self.params = {key: np.array(values) for key, values in params.items()}
        self.is_free = {key: values != 0 for key, values in self.params.items()}
        self.summing = [
            key for key, values in params.items() if key == "weights" or (key == "probs" and are_vectors(values))
        ]
        for key in self.summing:
            self.is_free[key][..., 0] = False
        self.vector = self.flat(params)

    def flat(self, values):
        return np.concatenate([values[key][is_free] for key, is_free in self.is_free.items()])

    def at(self, vector):
        params = {key: values.copy() for key, values in self.params.items()}
        for key, is_free in self.is_free.items():
            params[key][is_free], vector = vector[: is_free.sum()], vector[is_free.sum() :]
        for key in self.summing:
            params[key][..., 0] = 1 - params[key][..., 1:].sum(axis=-1)
        return params
