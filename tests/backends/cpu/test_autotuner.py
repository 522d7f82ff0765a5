import pytest

from cntk_bridge.backends.cpu import autotuner


def simulate(monkeypatch, seconds, runs):
    """The ways that a job takes, under a clock that only its runs move."""
    clock, ways, state = [0.0], [], autotuner.Autotuner()
    monkeypatch.setattr(autotuner, "perf_counter", lambda: clock[0])

    def run(helped):
        clock[0] += seconds(helped, len(ways))
        ways.append(helped)

    for _ in range(runs):
        state.run(run)
    return ways


@pytest.mark.parametrize(("with_helpers", "expected"), [(0.0005, True), (0.002, False)])
def test_the_faster_way_is_kept_and_trials_are_rare(monkeypatch, with_helpers, expected):
    ways = simulate(monkeypatch, lambda helped, _: with_helpers if helped else 0.001, 20_000)
    assert ways.count(expected) > 0.98 * len(ways)


def test_a_change_of_the_machine_is_noticed(monkeypatch):
    ways = simulate(monkeypatch, lambda helped, at: 0.001 * (1.5 if helped == (at < 5000) else 1), 10_000)
    assert ways[4000:5000].count(False) > 900
    assert ways[9000:].count(True) > 900


def test_a_long_step_always_has_helpers(monkeypatch):
    assert all(simulate(monkeypatch, lambda helped, _: 0.1, 100))
