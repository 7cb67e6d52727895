import pytest

from everlearn.core import cores


@pytest.mark.parametrize(
    ("files", "threads", "wanted"),
    [
        ({}, "", 6),
        ({"cpu.max": "max 100000\n"}, "many", 6),
        ({"cpu.max": "150000 100000\n"}, "4", 2),
        ({"cpu.max": "400000 100000\n"}, "3,1", 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, "0", 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, "64", 6),
    ],
)
def test_the_least_limit_counts(tmp_path, monkeypatch, files, threads, wanted):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert cores.available_cores() == wanted
