"""The two-loop recursion of L-BFGS. Its inner products stay on the device, so it never waits."""

from ..layout import Array


def two_loops(
    pairs: tuple[Array, Array, Array], rows: Array, amounts: Array, vector: Array
) -> None:
    """Multiply ``vector`` by the inverse Hessian that some steps and gradient changes imply."""
    (steps, changes, agreements), order, kept = pairs, rows.tolist(), []
    for row in reversed(order):
        kept.append(steps[row] @ vector / float(agreements[row]))
        vector -= kept[-1] * changes[row]
    vector *= float(agreements[order[-1]]) / (changes[order[-1]] @ changes[order[-1]])
    for row in order:
        vector += (kept.pop() - changes[row] @ vector / float(agreements[row])) * steps[row]
