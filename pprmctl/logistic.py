"""The ridge logistic regression that fits the weights of graphs and of combined signals."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def fit_logistic(
    inputs: NDArray[np.float64], truth: ArrayLike, ridge: float, *, intercept: bool, counts: ArrayLike | None = None
) -> tuple[NDArray[np.float64], float]:
    """Returns the weights of the inputs' columns and the intercept, which is not penalised. `counts` weighs the rows.

    Two rows of zeros are added, one of each class, so that data with only one class can be fitted too.
    """
    from sklearn.linear_model import LogisticRegression  # over a second to import, and only fitting needs it

    model = LogisticRegression(C=1 / ridge, fit_intercept=intercept, solver="newton-cholesky", tol=1e-10)
    row_weights = None if counts is None else np.append(counts, [1, 1])
    model.fit(np.pad(inputs, ((0, 2), (0, 0))), np.append(truth, [False, True]), row_weights)
    return np.asarray(model.coef_[0]), float(model.intercept_[0])
