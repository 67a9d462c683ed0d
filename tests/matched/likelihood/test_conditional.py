"""Groups of sets of like size."""

from rrjax.matched.data.packing import pack_sets
from tests.matched.support import make_rows


def test_one_huge_set_does_not_pad_the_pairs():
    x, case, set_index, _ = make_rows([(1, 2)] * 1000 + [(1, 900), (300, 900)])
    groups, _ = pack_sets(x, case, set_index)
    assert sum(group.x.size for group in groups) < 1.2 * x.size


def test_nearby_sizes_share_a_shape():
    shapes = {pack_sets(*make_rows([(1, 2)] * n)[:3])[0][0].x.shape for n in range(180, 192)}
    assert len(shapes) == 1
