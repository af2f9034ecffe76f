import math
import os

import pytest

import minigrad as mg
from minigrad.kernels import host


def quota_of(tmp_path, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return host.cpu_quota(tmp_path, tmp_path / "membership")


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/a/b\n", {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 2),
        ("3:cpu,cpuacct:/a\n", {"cpu/a/cpu.cfs_quota_us": "50000\n", "cpu/a/cpu.cfs_period_us": "100000\n"}, 0.5),
        ("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_the_quota_is_the_tightest_of_the_control_groups(tmp_path, membership, files, cores):
    assert quota_of(tmp_path, membership, files) == cores


@pytest.mark.parametrize(
    ("variables", "quota", "threads"),
    [
        ({}, math.inf, 8),
        ({}, 2.5, 3),
        ({}, 0.1, 1),
        ({"OMP_NUM_THREADS": "5"}, 2, 5),
        ({"OMP_NUM_THREADS": "5", "MINIGRAD_NUM_THREADS": " 3 "}, 2, 3),
        ({"OMP_NUM_THREADS": "0"}, math.inf, 8),
    ],
)
def test_default_threads(monkeypatch, variables, quota, threads):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(host, "cpu_quota", lambda: quota)
    assert host.default_threads() == threads


@pytest.mark.parametrize("threads", [0, -1, 1.5, True, "2", 10**6])
def test_a_bad_number_of_threads_changes_nothing(threads):
    before = mg.get_num_threads()
    with pytest.raises(mg.MinigradError, match="number of threads"):
        mg.set_num_threads(threads)
    assert mg.get_num_threads() == before
