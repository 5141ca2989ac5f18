"""The memory that a process may use, under control groups, Slurm and ulimit."""

import psutil
import pytest

import slsweep
from slsweep import InputError, limits


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step/task", {"job/memory.max": "500", "job/step/memory.max": "max", "memory.max": "900"}),
        ("4:cpu:/a\n3:memory:/job/step", {"memory/job/memory.limit_in_bytes": "500\n", "a/memory.max": "1"}),
        ("3:memory:/docker/unseen", {"memory/memory.limit_in_bytes": "500"}),
    ],
)
def test_the_tightest_enclosing_control_group_counts(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert min(limits._cgroup_limits(tmp_path)) == 500


@pytest.mark.parametrize(("name", "value", "megabytes"), [("NODE", "100", 100), ("CPU", "100", 300), ("NODE", "0", 0)])
def test_what_slurm_granted_counts(monkeypatch, name, value, megabytes):
    whole = limits.machine_memory.__wrapped__()
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    monkeypatch.setenv(f"SLURM_MEM_PER_{name}", value)
    assert limits.machine_memory.__wrapped__() == (megabytes * 2**20 or whole)


def test_ulimit_counts(monkeypatch):
    resource = pytest.importorskip("resource")
    limit = psutil.Process().memory_info().vms + 10**8
    monkeypatch.setattr(resource, "getrlimit", lambda _: (limit, limit))
    limits.check_memory(10**7, "[model]")
    with pytest.raises(InputError, match=r"0\.3 GB of memory is needed, and `ulimit -v` leaves this process 0\.1 GB"):
        limits.check_memory(3 * 10**8, "[model]")


@pytest.mark.parametrize("call", [slsweep.plan, slsweep.run])
def test_a_model_beyond_ulimit_is_refused_by_name(monkeypatch, tmp_path, call):
    monkeypatch.setattr(limits, "_address_space_left", lambda: 10**8)
    with pytest.raises(InputError, match=r"size = 4000.*GB of memory is needed, and `ulimit -v`"):
        call({"model": {"family": "sk", "size": 4000, "beta": 0.5}}, tmp_path / "a.zarr")
