"""An agent with its state, which can be saved, loaded, or taken from a sweep."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxac.backend import memory
from jaxac.core import Agent, Box, Env
from jaxac.core.fields import check_value
from jaxac.core.layouts import Layout, flatten_observation, unflatten_action
from jaxac.serialization import buffers, files, settings, states
from jaxac.serialization.migrations import upgrade_custom_networks
from jaxac.serialization.probes import Prober
from jaxac.training.checks import check_state_sizes, trace_initial_state
from jaxac.training.continuation import adapt_state
from jaxac.training.rollouts import register_task_action

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
SPEC_NAME = "state_spec"


class SpacesOnlyEnv(Env):
    """The part of an environment that shapes an agent's state."""

    observations: Box
    actions: Box
    layouts_json: str = "[null, null]"

    @property
    def observation_space(self) -> Box:
        return self.observations

    @property
    def action_space(self) -> Box:
        return self.actions

    def get_layouts(self) -> tuple[Layout, Layout]:
        return tuple(json.loads(self.layouts_json))

    def reset(self, key: Array) -> tuple[Any, Array]:
        raise TypeError(
            "a saved agent keeps only its task's spaces; pass the environment itself, or load the "
            "agent with env="
        )


class Trained(NamedTuple):
    """An agent, its state, and the task that it learned. Once loaded, `env` has only spaces.

    Saving keeps the whole state, except that a replay buffer loads empty by default.
    """

    agent: Agent
    state: Any
    env: Env

    def act(self, obs: Any) -> Any:
        """Returns the noise-free action for one observation, within the task's bounds.

        Both have the task's own structure, such as a dict or a matrix. `obs` may also be flat.
        """
        action, flat_action = _compute_action(self, obs)
        if not isinstance(flat_action, jax.core.Tracer) and np.isnan(np.asarray(flat_action)).any():
            raise ValueError(
                f"the action for obs={obs} is NaN: the agent has diverged, or obs is not finite"
            )
        register_task_action(action, flat_action)
        return action

    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, include_buffer: bool = False
    ) -> None:
        """Writes one file, in NumPy's npz format and without pickle.

        With `include_buffer`, the loaded agent can learn at once from the records that it has now.
        """
        path = Path(path).expanduser()
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")
        arrays = states.get_saved_arrays(self.state)
        template = trace_initial_state(self.agent, self.env)
        if difference := states.find_shape_difference(arrays, template):
            raise ValueError(f"the state is not that of this agent and env: {difference}")
        spec = encode_spec(self.agent, self.env, states.get_changed_dtypes(self.state, template))
        arrays |= Prober().compute_outputs(self.agent, self.state, self.env.observation_space)
        if check_value("include_buffer", bool, include_buffer):
            arrays |= buffers.get_record_arrays(adapt_state(self.agent, self.env, self.state))
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_archive(path, {SPEC_NAME: spec, **arrays})

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        like: Agent | None = None,
        env: Env | None = None,
        check_outputs: bool = True,
    ) -> "Trained":
        """Reads what `save` wrote.

        Args:
            path: the file.
            like: the source of classes and functions that are not built in. Numbers come from
                the file.
            env: the task, for an agent whose `init` uses more of it than its spaces.
            check_outputs: whether to refuse a `like` whose actions, values, optimiser or
                schedules differ from the saved agent's.
        """
        content = Path(path).expanduser().read_bytes()
        try:
            arrays = files.decode_archive(content)
            arrays[SPEC_NAME]
        except Exception as error:
            raise ValueError(f"{path} is not a saved agent, or is damaged") from error
        return _restore_trained(arrays, like, env, check_outputs, is_padded=False)

    @classmethod
    def from_sweep(
        cls,
        run: "xr.Dataset",
        *,
        like: Agent | None = None,
        env: Env | None = None,
        check_outputs: bool = True,
    ) -> "Trained":
        """Takes one run's agent, as in `results.sel(actor_lr=0.01, seed=0)`.

        The options are `load`'s. A run that diverged is refused.
        """
        if SPEC_NAME not in run:
            raise ValueError("these results hold no agents; sweep with keep_states=True")
        if dimensions := [name for name, size in run["diverged"].sizes.items() if size > 1]:
            raise ValueError(f"choose one run first, with results.sel({dimensions[0]}=...)")
        if not run.get("finished", True):
            raise ValueError("the selected run has not finished")
        if run["diverged"]:
            raise ValueError(
                f"the selected run diverged by step {run['total_steps'].item():,}, so it has no "
                "usable agent; choose a run whose `diverged` is false"
            )
        arrays = {str(name): x.values for name, x in run.data_vars.items()}
        return _restore_trained(arrays, like, env, check_outputs, is_padded=True)

    def __repr__(self) -> str:
        agent, state, env = (type(x).__name__ for x in self)
        size = memory.format_bytes(memory.count_bytes(self.state))
        return f"Trained(agent={agent}(...), state=<{state} of {size}>, env={env}(...))"


@jax.jit
def _compute_action(trained: Trained, obs: Any) -> tuple[Any, Array]:
    """Returns the action in the task's structure, and as a vector."""
    agent, state, env = trained
    observation_layout, action_layout = env.get_layouts()
    obs = flatten_observation(observation_layout, obs, env.observation_space.size)
    check_state_sizes(agent, state, env)
    action = env.action_space.from_unit(agent.mean_action(state, obs))
    return unflatten_action(action_layout, action), action


def encode_spec(agent: Agent, env: Env, dtypes: Mapping[str, str] | None = None) -> np.ndarray:
    """Returns the agent's settings and the environment's spaces, as the bytes of a JSON object."""
    boxes = env.observation_space, env.action_space
    bounds = [settings.convert_to_lists(np.array([box.low, box.high])) for box in boxes]
    fields = {"agent": settings.encode_setting(agent), "spaces": bounds, "max_steps": env.max_steps}
    fields |= {"dtypes": dtypes} if dtypes else {}
    if any(layouts := env.get_layouts()):
        fields["layouts"] = layouts
    text = json.dumps({"format_version": FORMAT_VERSION, **fields}, allow_nan=False)
    return np.frombuffer(text.encode(), np.uint8)


def _restore_trained(
    arrays: states.Arrays, like: Agent | None, env: Env | None, check_outputs: bool, is_padded: bool
) -> Trained:
    like, env = check_value("like", Agent | None, like), check_value("env", Env | None, env)
    fields = json.loads(arrays[SPEC_NAME].tobytes().rstrip(b"\0"))
    if (version := fields["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"this agent has format version {version}; upgrade jaxac to read it")
    agent = settings.decode_setting(fields["agent"], like)
    observations, actions = (Box(*np.array(bounds, float)) for bounds in fields["spaces"])
    env = env or SpacesOnlyEnv(
        observations=observations,
        actions=actions,
        max_steps=fields["max_steps"],
        layouts_json=json.dumps(fields.get("layouts", [None, None])),
    )
    try:
        template = agent.init(jax.random.key(0), env)
    except (AttributeError, NotImplementedError) as error:
        raise ValueError(
            f"{type(agent).__name__}.init failed ({error}); if it uses more of the task than its "
            "spaces, pass env="
        ) from error

    state_arrays = states.remove_padding(arrays, template) if is_padded else arrays
    state_arrays = upgrade_custom_networks(state_arrays, template)
    if difference := states.find_shape_difference(state_arrays, template):
        hint = "; pass the saved agent's networks and functions in like=" * (like is not None)
        raise ValueError(f"this {type(agent).__name__} is not the saved one: {difference}{hint}")
    state = states.restore_state(state_arrays, template, fields.get("dtypes", {}))
    state = buffers.restore_records(arrays, state)
    if check_outputs:
        Prober().check_outputs(arrays, agent, state, observations)
    return Trained(agent, state, env)
