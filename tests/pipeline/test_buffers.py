from prismd.pipeline.compute import buffers
from prismd.pipeline.compute.buffers import recycled

SHAPE = 300, 301


def test_memory_is_used_again_only_once_no_view_refers_to_it():
    view = recycled(SHAPE)[:1]
    address = view.ctypes.data
    others = [recycled(SHAPE) for _ in range(3)]
    assert address not in [each.ctypes.data for each in others]
    del view
    assert recycled(SHAPE).ctypes.data == address


def test_spare_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "MAX_SPARE_BYTES", 1_000_000)
    for columns in range(300, 310):
        recycled((300, columns))
    assert 0 < sum(each.size for each in buffers._spare) <= 1_000_000
