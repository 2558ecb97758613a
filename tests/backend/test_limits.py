import os

import psutil
import pytest

from jaxac.backend import devices, limits, memory

VERSION_1 = "5:memory:/job/step\n3:cpu,cpuacct:/job/step\n1:name=systemd:/\n"
VERSION_2 = "0::/job/step\n"
MACHINE = psutil.virtual_memory().total, 64


@pytest.mark.parametrize(
    "membership, files, variables, expected",
    [
        (None, {}, {}, MACHINE),
        (VERSION_2, {"memory.max": "max", "cpu.max": "max 100000"}, {}, MACHINE),
        ("0::/\n", {"memory.max": "5000", "cpu.max": "150000 100000"}, {}, (5000, 2)),
        (
            VERSION_2,
            {"job/memory.max": "7000", "job/step/memory.max": "9000", "job/cpu.max": "300 100"},
            {},
            (7000, 3),
        ),
        (VERSION_2, {"other/memory.max": "1", "other/cpu.max": "1 1"}, {}, MACHINE),
        (
            VERSION_1,
            {
                "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
                "memory/memory.limit_in_bytes": "8000",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/job/cpu.cfs_quota_us": "400000",
                "cpu/job/cpu.cfs_period_us": "100000",
            },
            {},
            (8000, 4),
        ),
        (None, {}, {"MEM_PER_NODE": "100", "CPUS_PER_TASK": "5"}, (100 * 2**20, 5)),
        (None, {}, {"MEM_PER_CPU": "10", "CPUS_ON_NODE": "6"}, (60 * 2**20, 6)),
        (None, {}, {"MEM_PER_NODE": "0", "CPUS_PER_TASK": ""}, MACHINE),
    ],
)
def test_lowest_limit_applies(tmp_path, monkeypatch, membership, files, variables, expected):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in "MEM_PER_NODE", "MEM_PER_CPU", "CPUS_PER_TASK", "CPUS_ON_NODE":
        monkeypatch.setenv(f"SLURM_{name}", variables.get(name, ""))
    assert (memory.get_host_bytes(), devices.count_cores()) == expected
