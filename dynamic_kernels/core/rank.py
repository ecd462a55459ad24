"""The paper's rank bounds, and the rank that a layer takes."""

from .._utils.checks import whole_number
from .modulation import Mode, modulation_for

# The bound is 0 or 1 for a layer of one or two units, which leaves a context nothing to steer.
SMALLEST_DERIVED_RANK = 8
# Up to this size a bottleneck costs accuracy and saves no time.
LARGEST_DEFAULT_FULL_RANK = 32


def rank_bound(input_dim: int, units: int, context_dim: int, mode: Mode = "additive") -> int:
    """The largest whole rank at which a dynamic layer is no larger than its static peer.

    For N inputs, M units and D context features the bound is (N+D)(M+D)/(N+M+D+1) in additive
    mode, where the peer is a layer on the concatenation, and (N+D)M/(N+M+D+1) in multiplicative
    mode, where it is a gated layer.

    Args:
        input_dim: N, at least 1.
        units: M, at least 1.
        context_dim: D, at least 0.
        mode: `"additive"` or `"multiplicative"`.

    Returns:
        The bound, rounded down. It can be 0 for a very small layer.

    Examples:
        >>> import dynamic_kernels as dk
        >>> dk.rank_bound(2048, 2048, 300)
        1253
        >>> dk.rank_bound(2048, 2048, 300, "multiplicative")
        1093
    """
    n, m = whole_number("input_dim", input_dim), whole_number("units", units)
    d = whole_number("context_dim", context_dim, least=0)
    outputs = m if modulation_for(mode).gated else m + d
    return (n + d) * outputs // (n + m + d + 1)


def derived_rank(
    input_dim: int,
    units: int,
    context_dim: int,
    mode: Mode,
    rank_factor: float | None,
    halved: bool = False,
) -> int:
    """The rank of a layer that has no `rank` argument."""
    if rank_factor is not None:
        rank = int(rank_factor * rank_bound(input_dim, units, context_dim, mode))
    else:
        # The context is left out: a wide one would inflate the rank, and the cost, many times.
        half_bound = rank_bound(input_dim, units, 0, mode) // 2
        rank = min(input_dim, units, max(half_bound, LARGEST_DEFAULT_FULL_RANK))
        rank = rank // 2 if halved else rank
    return max(rank, SMALLEST_DERIVED_RANK)
