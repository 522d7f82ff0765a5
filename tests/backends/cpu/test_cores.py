import os

import pytest

from cntk_bridge.backends.cpu.cores import usable_cores

V1 = {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 16),
        ("0::/", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/pod/app", {"pod/cpu.max": "400000 100000\n", "pod/app/cpu.max": "max 100000\n"}, 4),
        ("4:memory:/docker/a\n3:cpu,cpuacct:/docker/a", V1, 3),
        ("3:cpu,cpuacct:/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, 16),
        (None, {}, 16),
    ],
)
def test_a_quota_limits_the_threads(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": membership} if membership else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
