import threading

import pytest

from cntk_bridge import CNTKLib
from cntk_bridge.readers.prefetch import parallel_map


@pytest.fixture
def most_threads():
    before = CNTKLib.GetMaxNumCPUThreads()
    yield before
    CNTKLib.SetMaxNumCPUThreads(before)


def test_results_keep_their_order_and_the_first_error_wins():
    assert parallel_map(int, ["3", "1", "2"]) == [3, 1, 2]
    assert parallel_map(int, []) == []
    with pytest.raises(ValueError, match="first"):
        parallel_map(int, ["1", "first", "second"])


def test_it_uses_as_many_threads_as_a_computation_may(most_threads):
    for count in (1, most_threads):
        CNTKLib.SetMaxNumCPUThreads(count)

        def meet(barrier):
            barrier.wait(60)
            return threading.get_ident()

        assert len({*parallel_map(meet, [threading.Barrier(count)] * count * 5)}) == count
