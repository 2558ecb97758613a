import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, resource
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, jaxac
agent = jaxac.agents.DDPG(hidden=(128, 128), batch_size=256, warmup_steps=10)
for steps in 20, 3000:
    jax.block_until_ready(jaxac.train(jax.random.key(0), agent, jaxac.envs.Pendulum(), steps=steps))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it sets the CPU affinity")
def test_memory_does_not_grow_with_steps_on_one_core():
    environment = {name: x for name, x in os.environ.items() if name != "PJRT_NPROC"}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment)
    short_run_megabytes, long_run_megabytes = map(int, output.split())
    assert long_run_megabytes - short_run_megabytes < 300
