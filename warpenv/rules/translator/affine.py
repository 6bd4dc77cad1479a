"""Integer expressions as sums of multiples, which is how windows get their size and loops their proofs."""

from dataclasses import dataclass

from warpenv.rules.translator.ir import Expr, Op, Var


@dataclass(frozen=True)
class Affine:
    """`constant`, and each term times its factor."""

    terms: dict[Expr, int]
    constant: int = 0

    def __add__(self, other: "Affine") -> "Affine":
        terms = {
            term: self.terms.get(term, 0) + other.terms.get(term, 0) for term in self.terms | other.terms
        }
        return Affine(
            {term: factor for term, factor in terms.items() if factor}, self.constant + other.constant
        )

    def __mul__(self, by: int) -> "Affine":
        return Affine({term: factor * by for term, factor in self.terms.items() if by}, self.constant * by)

    def __sub__(self, other: "Affine") -> "Affine":
        return self + other * -1


def affine(expr: Expr, budget: int = 24) -> Affine:
    """The sum that `expr` equals. What is no sum, or lies more than `budget` levels down, is one term."""
    if expr.bounds[0] == expr.bounds[1]:
        return Affine({}, int(expr.bounds[0]))
    if isinstance(expr, Var) and expr.definition is not None and budget > 0:
        defined = affine(expr.definition, budget - 1)
        if expr.definition not in defined.terms:
            return defined
    if isinstance(expr, Op) and expr.dtype.kind in "iu" and budget > 0:
        if expr.name == "same":
            return affine(expr.args[0], budget - 1)
        if expr.name in ("add", "subtract", "multiply"):
            a, b = (affine(arg, budget - 2) for arg in expr.args)
            if expr.name != "multiply":
                return a + b if expr.name == "add" else a - b
            if not a.terms or not b.terms:
                return b * a.constant if b.terms else a * b.constant
    return Affine({expr: 1})


def known_difference(a: Expr, b: Expr) -> int | None:
    """a − b, if that is the same whatever the data."""
    difference = affine(a) - affine(b)
    return None if difference.terms else difference.constant
