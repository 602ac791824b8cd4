"""The inner loop of the gate's training, in Cython's pure-Python mode. Its cost follows the weights that exist."""

from typing import Any

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.libc.math import exp, sqrt
else:
    from math import exp, sqrt

Index: Any = cython.typedef(cython.Py_ssize_t)
Ints: Any = cython.typedef(cython.int[::1])
Floats: Any = cython.typedef(cython.float[::1])

_DAMPING = cython.declare(cython.const[cython.double], 0.03)  # of a feature's first steps
_NEGLIGIBLE = cython.declare(cython.const[cython.double], 1e-4)  # a squared error that is not worth a step
_BIAS_STEP = cython.declare(cython.const[cython.double], 0.3)  # the bias sees every row


@cython.final
@cython.cclass
class _Matrix:
    """A view of a CSR matrix."""

    starts: Ints
    columns: Ints
    values: Floats

    def __init__(self, matrix: Any) -> None:
        self.starts, self.columns = (np.asarray(x, np.int32).data for x in (matrix.indptr, matrix.indices))
        self.values = np.asarray(matrix.data, np.float32).data


@cython.final
@cython.cclass
class Descent:
    """Adagrad on logistic regression, with one accumulator for each feature. It updates `weights` and `bias`.

    `design` is [row, feature], `targets` [row, class] and `weights` [feature, class], all CSR with sorted indices.
    If the classes are `exclusive`, a row counts for the sum of its targets; otherwise each has a sigmoid of its own.
    `freedom` scales the steps of each entry of `weights`.
    """

    design: _Matrix
    targets: _Matrix
    weights: _Matrix
    bias: Floats
    freedom: Floats
    squares: Floats  # of each feature's slopes so far, and last the bias's
    errors: Floats
    exclusive: cython.bint

    def __init__(
        self, design: Any, targets: Any, weights: Any, bias: np.ndarray, freedom: np.ndarray, exclusive: bool
    ) -> None:
        (rows, features), classes = design.shape, len(bias)
        if (targets.shape, weights.shape, len(freedom)) != (
            (rows, classes),
            (features, classes),
            weights.nnz,
        ):
            raise ValueError("the matrices disagree")
        self.design, self.targets, self.weights = _Matrix(design), _Matrix(targets), _Matrix(weights)
        self.bias, self.freedom, self.exclusive = bias.data, freedom.data, exclusive
        self.squares, self.errors = (np.zeros(size, np.float32).data for size in (features + 1, classes))

    def visit(self, rows: np.ndarray, first_rate: cython.double, last_rate: cython.double) -> None:
        """Take a step for each row in turn, at a rate that moves evenly from the first to the last."""
        order: Ints = rows.astype(np.int32).data
        at: Index
        with cython.nogil:
            for at in range(len(order)):
                self.score(order[at])
                if self.exclusive:
                    self.softmax(order[at])
                else:
                    self.sigmoid()
                self.step(order[at], first_rate + (last_rate - first_rate) * at / len(order))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def score(self, row: Index) -> cython.void:
        """Leave the row's logits in `errors`."""
        classes: Index = len(self.errors)
        at: Index
        column: Index
        for column in range(classes):
            self.errors[column] = self.bias[column]
        for at in range(self.design.starts[row], self.design.starts[row + 1]):
            amount: cython.float = self.design.values[at]
            first: Index = self.weights.starts[self.design.columns[at]]
            end: Index = self.weights.starts[self.design.columns[at] + 1]
            if end - first == classes:  # the same sums, in a loop that is vectorised
                for column in range(classes):
                    self.errors[column] += amount * self.weights.values[first + column]
            else:
                for column in range(first, end):
                    self.errors[self.weights.columns[column]] += amount * self.weights.values[column]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def softmax(self, row: Index) -> cython.void:
        """Turn those into probabilities, times the row's weight."""
        classes: Index = len(self.errors)
        at: Index
        column: Index
        largest: cython.float = self.errors[0]
        total: cython.float = 0
        weight: cython.float = 0
        for column in range(classes):
            largest = max(largest, self.errors[column])
        for column in range(classes):
            self.errors[column] = exp(self.errors[column] - largest)
            total += self.errors[column]
        for at in range(self.targets.starts[row], self.targets.starts[row + 1]):
            weight += self.targets.values[at]
        for column in range(classes):
            self.errors[column] *= weight / total

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def sigmoid(self) -> cython.void:
        column: Index
        for column in range(len(self.errors)):
            self.errors[column] = 1 / (1 + exp(min(-self.errors[column], 80.0)))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def step(self, row: Index, rate: cython.double) -> cython.void:
        classes: Index = len(self.errors)
        square: cython.float = 0
        at: Index
        column: Index
        for at in range(self.targets.starts[row], self.targets.starts[row + 1]):
            self.errors[self.targets.columns[at]] -= self.targets.values[at]
        for column in range(classes):
            square += self.errors[column] * self.errors[column]
        if square < _NEGLIGIBLE:
            return
        self.squares[len(self.squares) - 1] += square
        size: cython.float = rate * _BIAS_STEP / sqrt(self.squares[len(self.squares) - 1] + 1)
        for column in range(classes):
            self.bias[column] -= size * self.errors[column]
        for at in range(self.design.starts[row], self.design.starts[row + 1]):
            feature: Index = self.design.columns[at]
            amount: cython.float = self.design.values[at]
            self.squares[feature] += amount * amount * square
            size = rate * amount / sqrt(self.squares[feature] + _DAMPING)
            first: Index = self.weights.starts[feature]
            end: Index = self.weights.starts[feature + 1]
            if end - first == classes:
                for column in range(classes):
                    self.weights.values[first + column] -= (
                        size * self.errors[column] * self.freedom[first + column]
                    )
            else:
                for column in range(first, end):
                    self.weights.values[column] -= (
                        size * self.errors[self.weights.columns[column]] * self.freedom[column]
                    )
