"""Arithmetic on blobs, written as Python expressions that add operators to a net."""

from __future__ import annotations

from typing import Any, Union

from doppio.caffe2.core import BlobReference, Net


class Term:
    """A `float32` blob. Shapes broadcast as in NumPy, and each step writes a new blob."""

    def __init__(self, net: Net, blob: Any) -> None:
        self.net = net
        self.blob = BlobReference(blob)

    def apply(self, op_type: str, *others: Operand, **arguments: Any) -> Term:
        """The output of an operator that reads this and then `others`."""
        inputs = [self.blob, *(self._term(other).blob for other in others)]
        return Term(self.net, getattr(self.net, op_type)(inputs, 1, **arguments))

    def _term(self, operand: Operand) -> Term:
        if isinstance(operand, Term):
            return operand
        return Term(self.net, self.net.ConstantFill([], 1, shape=[], value=float(operand)))

    def sqrt(self) -> Term:
        return self.apply("Sqrt")

    def sum_of_squares(self) -> Term:
        """Over all elements, with the shape `[1]`."""
        return self.apply("LpNorm", p=2)

    def norms(self, axis: int) -> Term:
        """The Euclidean norms along an axis, which stays with a size of one."""
        return (self * self).apply("ReduceSum", axes=[axis], keepdims=1).sqrt()

    def __add__(self, other: Operand) -> Term:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Term:
        return self.apply("Sub", other)

    def __rsub__(self, other: Operand) -> Term:
        return self._term(other) - self

    def __mul__(self, other: Operand) -> Term:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Term:
        return self.apply("Div", other)

    def __rtruediv__(self, other: Operand) -> Term:
        return self._term(other) / self

    def __pow__(self, exponent: float) -> Term:
        return self.apply("Pow", exponent=float(exponent))


Operand = Union[Term, float]


class Rows:
    """The rows that a sparse gradient touches, or all rows if there are no indices."""

    def __init__(self, net: Net, indices: Any = None) -> None:
        self._net = net
        self._indices = indices

    def read(self, blob: Any) -> Term:
        """Those rows of a blob. Use the term before the blob is written."""
        whole = Term(self._net, blob)
        return (
            whole
            if self._indices is None
            else whole.apply("Gather", Term(self._net, self._indices))
        )

    def write(self, blob: Any, rows: Term) -> None:
        """Replaces those rows of a blob."""
        if self._indices is None:
            self._net.Copy(rows.blob, blob)
        else:
            self._net.ScatterAssign([blob, self._indices, rows.blob], blob)
