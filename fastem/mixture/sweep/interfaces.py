"""What the sweep calls, by address, in a family and in a membership.

A row has features x, of which x[0] = 1, and a family has a (features, components) matrix of parameters. Its first row
is the weights, or ones. A table holds the sum over rows of each feature times some amounts, such as responsibilities,
in whatever form the family finds quick to add to.
"""

from numba.types import NamedTuple, NamedUniTuple, Tuple, UniTuple, boolean, int64, none

from fastem.mixture.sweep.posterior import Span, Tile
from fastem.simd.addresses import Interface
from fastem.simd.buffers import BufferType
from fastem.simd.lanes import LANES

_VECTORS, _FLOATS = BufferType(LANES), BufferType(1)
_TILE = NamedTuple([_VECTORS] * 5 + [int64] * 3 + [boolean], Tile)
_SPAN, _RANGE = NamedUniTuple(int64, 4, Span), UniTuple(int64, 2)

FAMILY = Interface()
# (tile, free, may_go_across) carves scratch. It returns what is left of `free`, and whether it may still go across.
reserve = FAMILY.declare("reserve", Tuple([_VECTORS, boolean]), _TILE, _VECTORS, boolean)
# (tile, theta, lane) prepares one sweep for a block of fits. The block's first has a `lane` of 0, or ACROSS.
begin = FAMILY.declare("begin", none, _TILE, _FLOATS, int64)
# (tile, rows) fills `tile.joint` with the first row of parameters times the rows' densities. That is a logarithm if
# `tile.in_logs`, which it always is unless the family's values have `has_products`.
fill_joint = FAMILY.declare("fill_joint", none, _TILE, _SPAN)
# (n_columns, across) is the length of a table.
table_size = FAMILY.declare("table_size", int64, int64, boolean)
# (table, amounts, n_columns, rows) adds to one, and (table, n_columns, out, stride, lane) writes its sums.
add_to_table = FAMILY.declare("add_to_table", none, _VECTORS, _VECTORS, int64, _SPAN)
read_table = FAMILY.declare("read_table", none, _VECTORS, int64, _FLOATS, int64, int64)
# With `has_products`, a short cut for when only the table is wanted: (table, tile, rows) fills `tile.totals`, and adds
# the rows' weight × responsibility to the table.
expect = FAMILY.declare("expect", none, _VECTORS, _TILE, _SPAN)
# Optional: (tile, rows) and (tile, out, lane) do the same for each two features and `tile.pairs`.
add_pairs = FAMILY.declare("add_pairs", none, _TILE, _SPAN)
read_pairs = FAMILY.declare("read_pairs", none, _TILE, _FLOATS, int64)
# A family whose rows add scores that differ by component keeps those for each two scores instead (see `scores`). After
# `add_pairs`, (table, amounts, rows) adds the scores' covariances with the components, given `amounts` for each pair.
add_crossed = FAMILY.declare("add_crossed", none, _VECTORS, _VECTORS, _SPAN)

MEMBERSHIP = Interface()
# (tile, free) carves scratch, and returns what is left. (tile, theta, lane) prepares one sweep.
reserve_terms = MEMBERSHIP.declare("reserve", _VECTORS, _TILE, _VECTORS)
begin_terms = MEMBERSHIP.declare("begin", none, _TILE, _FLOATS, int64)
# (tile, rows) brings the chances into `tile.joint`. It returns the range of terms outside which these rows have zeros.
apply_chances = MEMBERSHIP.declare("apply_chances", _RANGE, _TILE, _SPAN)
# (tile, n, that range) adds the rows to the terms' sums, which (tile, out, lane) writes.
accumulate_terms = MEMBERSHIP.declare("accumulate", none, _TILE, int64, _RANGE)
read_terms = MEMBERSHIP.declare("read", none, _TILE, _FLOATS, int64)
# (tile, term, n) is `tile.pairs` times one term.
pairs_times_term = MEMBERSHIP.declare("pairs_times_term", _VECTORS, _TILE, int64, int64)
# (tile, covariances, n_features, term, lane) writes its covariances with the terms. It returns where those with the
# features go.
read_term_pairs = MEMBERSHIP.declare("read_term_pairs", _FLOATS, _TILE, _FLOATS, int64, int64, int64)
