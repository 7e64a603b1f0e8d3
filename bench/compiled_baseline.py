"""The loop that someone who knows Numba writes for a study of latent classes: plain EM on each data set's table.

It follows the field's custom. Twenty random starts take ten steps each, and the best four go on until they stop moving.
"""

import numba
import numpy as np

N_STARTS, FIRST_STEPS, N_FINALISTS, TOL = 20, 10, 4, 1e-8

compiled = numba.njit(fastmath=True, error_model="numpy")


@compiled
def _step(counts, weights, probs, work):
    """One EM step on the shares of all patterns. Returns the largest change, and leaves counts / chances in `work`.

    The patterns are the leaves of a binary tree, with a level for each item. Chances flow down it, and counts back up.
    """
    (tree, ratios), (n_classes, n_items), n = work, probs.shape, len(counts)
    ratios.fill(1e-300)
    for k in range(n_classes):
        nodes = tree[k]
        nodes[0] = weights[k]
        for j in range(n_items):
            noes, yeses, p = nodes[: 1 << j], nodes[1 << j : 2 << j], probs[k, j]
            for i in range(1 << j):
                noes[i], yeses[i] = noes[i] * (1 - p), noes[i] * p
        for i in range(n):
            ratios[i] += nodes[i]
    for i in range(n):
        ratios[i] = counts[i] / ratios[i]
    change = 0.0
    for k in range(n_classes):
        nodes = tree[k]
        for i in range(n):
            nodes[i] *= ratios[i]
        for j in range(n_items - 1, -1, -1):
            noes, yeses, n_yes, size = nodes[: 1 << j], nodes[1 << j : 2 << j], 0.0, 0.0
            for i in range(1 << j):
                n_yes += yeses[i]
                noes[i] += yeses[i]
                size += noes[i]
            change, probs[k, j] = max(change, abs(n_yes / size - probs[k, j])), n_yes / size
        weights[k] = nodes[0]
    return change


@compiled
def _climb(counts, weights, probs, work, n_steps):
    """Returns the log-likelihood, less a constant."""
    for _ in range(n_steps):
        if _step(counts, weights, probs, work) < TOL:
            break
    loglik = 0.0
    for i in range(len(counts)):
        if counts[i]:
            loglik -= counts[i] * np.log(work[1][i])
    return loglik


@compiled
def _search(tables, n_items, n_classes, rng):
    n_sets, n_patterns = tables.shape
    best, work = np.empty((n_sets, n_classes)), (np.empty((n_classes, n_patterns)), np.empty(n_patterns))
    for s in range(n_sets):
        probs = rng.uniform(0.1, 0.9, (N_STARTS, n_classes, n_items))
        weights, logliks = np.full((N_STARTS, n_classes), 1 / n_classes), np.empty(N_STARTS)
        for i in range(N_STARTS):
            logliks[i] = _climb(tables[s], weights[i], probs[i], work, FIRST_STEPS)
        for i in np.argsort(logliks)[-N_FINALISTS:]:
            logliks[i] = _climb(tables[s], weights[i], probs[i], work, 10_000)
        best[s] = weights[logliks.argmax()]
    return best


def class_weights(responses, n_classes):
    """Those of each data set (sets, rows, binary items), largest first."""
    n_sets, _, n_items = responses.shape
    cells = responses @ (1 << np.arange(n_items)) + (np.arange(n_sets)[:, None] << n_items)
    shares = np.bincount(cells.ravel(), minlength=n_sets << n_items).reshape(n_sets, -1) / responses.shape[1]
    return -np.sort(-_search(shares, n_items, n_classes, np.random.default_rng(0)))
