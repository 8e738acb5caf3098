"""Maximum mean discrepancy (MMD) between two samples, each an array of records by columns.

The kernel is the sum over j = -2..2 of exp(-|x - y|² / (2^j b)), where b is the pooled mean squared distance between
distinct points.
"""

import numpy as np

SCALES = 2.0 ** np.arange(2, -3, -1)  # Each is half the last, so each Gaussian is the square of the last.
BLOCK = 256  # Rows at a time, to stay in the processor's cache.


def _pooled(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Stack the samples, centred and scaled so that b is one."""
    points = np.concatenate([x, y])
    return ((points - points.mean(axis=0)) / np.sqrt(2 * points.var(axis=0, ddof=1).sum())).astype(np.float32)


def biased_mmd(x: np.ndarray, y: np.ndarray) -> float:
    """Give 100 times the biased squared MMD, exactly."""
    points = _pooled(x, y) / np.float32(np.sqrt(SCALES[0]))
    weights = np.repeat([1 / len(x), -1 / len(y)], [len(x), len(y)]).astype(np.float32)
    norms = np.square(points).sum(axis=1, keepdims=True)
    # One product of these gives the negated squared distances.
    left = np.hstack([2 * points, -norms, -np.ones_like(norms)])
    right = np.hstack([points, np.ones_like(norms), norms])
    total = 0.0
    for i in range(0, len(points), BLOCK):
        for j in range(i, len(points), BLOCK):
            rows, columns = slice(i, i + BLOCK), slice(j, j + BLOCK)
            gaussian = np.exp(left[rows] @ right[columns].T)
            kernel = gaussian.copy()
            for _ in SCALES[1:]:
                kernel += np.square(gaussian, out=gaussian)
            total += (1 if i == j else 2) * float(weights[rows] @ kernel @ weights[columns])
    return 100 * total


def fine_mmd(x: np.ndarray, y: np.ndarray, seed: int, frequencies: int = 128) -> float:
    """Give 100 times the unbiased squared MMD, by random Fourier features: `frequencies` for each of the scales."""
    points = _pooled(x, y)
    deviations = np.repeat(np.sqrt(2 / SCALES), frequencies)
    waves = (np.random.default_rng(seed).standard_normal((points.shape[1], len(deviations))) * deviations).astype("f4")

    def summed(sample: np.ndarray) -> np.ndarray:
        total = np.zeros(len(deviations), complex)
        for start in range(0, len(sample), BLOCK):
            phases = sample[start : start + BLOCK] @ waves
            total += np.cos(phases).sum(axis=0) + 1j * np.sin(phases).sum(axis=0)
        return total

    (n, first), (m, second) = (len(x), summed(points[: len(x)])), (len(y), summed(points[len(x) :]))
    within = (np.abs(first) ** 2 - n) / (n * (n - 1)) + (np.abs(second) ** 2 - m) / (m * (m - 1))
    between = (first * second.conj()).real / (n * m)
    return 100 * float((within - 2 * between).sum() / frequencies)
