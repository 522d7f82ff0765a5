import time

from cntk_bridge.backends.cpu import threadpool


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


def test_a_helper_does_not_fall_asleep_once_a_caller_counts_on_it(monkeypatch):
    spins = []
    monkeypatch.setattr(threadpool, "_helper", lambda: lambda *_: spins.append(time.sleep(0.001)))
    pool = threadpool._ThreadPool(2)
    with pool.owner:
        pool.wake(1)
        assert soon(lambda: len(spins) > 2)
    assert soon(lambda: pool.asleep)
    pool.close()
