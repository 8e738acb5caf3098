"""The three models of Table 1 in Hernandez and Boussard (ICLR 2023 Tiny Papers).

They follow the definitions of VACA (Sánchez-Martín, Rateike and Valera, AAAI 2022).
"""

import numpy as np

from nestcodec.examples.simulator import Simulator, logistic

collider = Simulator(
    {
        "x1": lambda u: np.where(u.bernoulli(0.5), -2 + np.sqrt(1.5) * u.normal(), 1.5 + u.normal()),
        "x2": lambda u: u.normal(),
        "x3": lambda u, x1, x2: 0.05 * x1 + 0.25 * x2 + u.normal(),
    },
    treatments=("x1", "x2"),
)

# x3 and x4 multiply their noise by a factor of either sign, so data cannot identify their counterfactuals.
mgraph = Simulator(
    {
        "x1": lambda u: u.normal(),
        "x2": lambda u: u.normal(),
        "x3": lambda u, x1: x1 * u.normal(),
        "x4": lambda u, x1, x2: (-x2 + 0.5 * x1**2) * u.normal(),
        "x5": lambda u, x2: -1.5 * x2**2 * u.normal(),
    },
    treatments=("x1", "x2"),
)

# Gender, age, education, loan amount, duration, income and savings.
loan = Simulator(
    {
        "G": lambda u: u.bernoulli(0.5).astype(np.int64),
        "A": lambda u: -35 + 35 * u.gamma(10),
        "E": lambda u, G, A: -0.5 + logistic(-1 + 0.5 * G + logistic(0.1 * A) + 0.5 * u.normal()),
        "L": lambda u, G, A: 1 - 0.01 * (A - 5) ** 2 + G + 2 * u.normal(),
        "D": lambda u, G, A, L: -1 + 0.1 * A + 2 * G + L + 3 * u.normal(),
        "I": lambda u, G, A, E: -4 + 0.1 * (A + 35) + 2 * G + G * E + 2 * u.normal(),
        "S": lambda u, I: -4 + 1.5 * np.maximum(I, 0) + 5 * u.normal(),  # noqa: E741
    },
    treatments=("G", "A", "L", "I"),
)
