import subprocess
import sys

import pytest

SCRIPT = """
import mmap, pathlib, jax, jaxac
agent, env = jaxac.agents.SAC(hidden=(4,)), jaxac.envs.Pendulum()
jaxac.sweep(agent, env, seeds=1, steps=10)
limit = int(pathlib.Path("/proc/sys/vm/max_map_count").read_text())
count = pathlib.Path("/proc/self/maps").read_text().count("\\n")
if limit < 10**5:
    maps = [mmap.mmap(-1, 4096) for _ in range(limit - count - 700)]
else:  # Too many to create, so only the release itself is exercised.
    jaxac.backend.cpu.memory_maps.RESERVED_MAP_COUNT = limit
jaxac.sweep(agent, env, {"batch_size": [8, 16, 32]}, seeds=1, steps=10)
for steps in 5, 6, 7:
    jaxac.train(jax.random.key(0), agent, env, steps=steps)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_programs_compile_with_few_memory_maps_left():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
