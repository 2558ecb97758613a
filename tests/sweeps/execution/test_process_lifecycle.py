"""Worker processes of a script without a `__main__` guard, and of a notebook."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import jaxac

pytestmark = pytest.mark.slow

DEFINITIONS = """
import os, pathlib, signal, time
import gymnasium, jax.numpy as jnp, numpy as np
import jaxac

SCALE = 3.0

class Counter(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.float32([seed % 2]), {}

    def step(self, action):
        if "STEP_SECONDS" in os.environ:
            pathlib.Path(f"{os.getpid()}.open").touch()
            time.sleep(float(os.environ["STEP_SECONDS"]))
        return np.float32([0]), SCALE * action.item(), False, False, {}

    def close(self):
        pathlib.Path(f"{os.getpid()}.open").unlink(missing_ok=True)

class Constant(jaxac.Agent):
    action: float = 0.5
    init = lambda self, key, env: jnp.zeros(1)
    mean_action = lambda self, state, obs: state + self.action
    noise = lambda self, key, state, shape=(): jnp.zeros(shape)
    explore = lambda self, noise, state, obs: state + self.action
    learn = lambda self, key, state, step: (state, {})

gymnasium.register("Counter-v0", "__main__:Counter", max_episode_steps=4)
env = jaxac.envs.make(lambda: gymnasium.wrappers.ClipAction(gymnasium.make("Counter-v0")))
"""
SWEEP = """
import warnings
warnings.filterwarnings("error", ".*calling process")
results = jaxac.sweep(Constant(), env, seeds=2, episodes=2, workers=1, progress=False)
print(np.unique(results["episode_return"]))
"""


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_script_without_main_guard_runs_once_and_sees_a_changed_global(tmp_path):
    (script := tmp_path / "script.py").write_text(f"{DEFINITIONS}{SWEEP}SCALE = 5.0{SWEEP}")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=240)
    assert (result.stdout, result.stderr, result.returncode) == ("[6.]\n[10.]\n", "", 0)


def test_notebook_definitions_reach_the_worker(tmp_path):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    cells = [nbformat.v4.new_code_cell(source) for source in (DEFINITIONS, SWEEP)]
    notebook = nbclient.execute(nbformat.v4.new_notebook(cells=cells), cwd=tmp_path, timeout=240)
    assert "".join(output["text"] for output in notebook.cells[1].outputs) == "[6.]\n"


@pytest.mark.parametrize(
    "signal_number, step_seconds, exit_code",
    [
        (signal.SIGINT, 0.01, -signal.SIGINT),
        (signal.SIGTERM, 0.01, 143),
        (signal.SIGTERM, 1000, 143),
        (signal.SIGKILL, 1000, -signal.SIGKILL),
    ],
)
def test_signal_leaves_no_process(tmp_path, signal_number, step_seconds, exit_code):
    handler = "signal.signal(signal.SIGINT, signal.default_int_handler)"  # A shell may ignore it.
    sweep = "jaxac.sweep(Constant(), env, seeds=1, episodes=10**5, out='out', progress=False)"
    (script := tmp_path / "script.py").write_text(f"{DEFINITIONS}{handler}\n{sweep}")
    with subprocess.Popen(
        [sys.executable, script],
        cwd=tmp_path,
        env=os.environ | {"STEP_SECONDS": str(step_seconds)},
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as parent:
        try:
            wait_until(lambda: any(tmp_path.glob("*.open")) or parent.poll() is not None)
            children = psutil.Process(parent.pid).children(recursive=True)
            time.sleep(1)
            # A terminal and a job scheduler signal the whole group.
            (os.kill if signal_number == signal.SIGKILL else os.killpg)(parent.pid, signal_number)
            assert parent.wait(60) == exit_code
        finally:
            parent.kill()
    wait_until(lambda: not any(map(is_running, children)), timeout=30)
    if step_seconds < 1:
        assert not any(tmp_path.glob("*.open"))
        with pytest.warns(UserWarning, match="unfinished"):
            assert np.nanmax(jaxac.load(tmp_path / "out")["episode_return"]) == 6
