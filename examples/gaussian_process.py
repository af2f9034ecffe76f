"""Fit a Gaussian process by Newton's method, with the Hessian of its likelihood taken through a Cholesky factor.

python examples/gaussian_process.py
"""

import numpy as np

import minigrad as mg

TRUTH = {"length": 0.7, "signal": 1.5, "noise": 0.1}


def covariance(logs: np.ndarray, x: np.ndarray) -> np.ndarray:
    length, signal, noise = np.exp(logs)
    return signal**2 * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise**2 * np.eye(len(x))


def negative_log_likelihood(logs: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    factor = np.linalg.cholesky(covariance(logs, x))
    return 0.5 * np.sum(np.linalg.solve(factor, y) ** 2) + np.log(np.diag(factor)).sum()


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 20, 120)
    y = np.linalg.cholesky(covariance(np.log(list(TRUTH.values())), x)) @ rng.standard_normal(len(x))
    logs = np.log([0.5, 1.0, 0.3])
    for step in range(20):
        gradient = mg.grad(negative_log_likelihood)(logs, x, y)
        print(f"step {step}: gradient {np.abs(gradient).max():.1e}")
        if np.abs(gradient).max() < 1e-8:
            break
        # Far from the minimum a curvature may be negative. Its size, and a limit on the step, keep it going downhill.
        curvatures, axes = np.linalg.eigh(mg.hessian(negative_log_likelihood)(logs, x, y))
        newton = axes @ (axes.T @ gradient / np.abs(curvatures))
        logs = logs - newton / max(1, 2 * np.abs(newton).max())
    for (name, true), found in zip(TRUTH.items(), np.exp(logs), strict=True):
        print(f"{name}: {found:.3f} (drawn with {true})")


if __name__ == "__main__":
    main()
