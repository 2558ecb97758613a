"""What a sweep keeps of each run."""

import functools
from collections.abc import Collection, Iterable
from typing import Any

import jax
import numpy as np

from jaxac.backend.low_rank import apply_deferred_updates
from jaxac.core.fields import suggest_name
from jaxac.replay import is_buffer
from jaxac.serialization.probes import Prober
from jaxac.serialization.settings import needs_template
from jaxac.serialization.states import get_saved_arrays
from jaxac.serialization.trained import SPEC_NAME, encode_spec
from jaxac.sweeps.planning.grid import RESERVED_NAMES
from jaxac.sweeps.planning.groups import Group
from jaxac.sweeps.storage.table import Layout, Rows, merge_layouts
from jaxac.training.budget import COUNT_PREFIX
from jaxac.training.metrics import EPISODE_METRICS, EVALUATION_METRICS, avoid_reserved_names
from jaxac.training.state import Setup

_RUN_DTYPES = {"diverged": np.dtype(bool), "total_steps": np.dtype(np.int64)}
_STORAGE_NAMES = {"key", "file", "allow_pickle"}
"""The journal and `np.savez` use these names themselves."""


class Recording:
    def __init__(
        self,
        groups: list[Group],
        coordinate_names: Collection[str],
        metrics: str | Iterable[str] | None,
        keep_states: Any,
    ) -> None:
        self.groups, self.budget = groups, groups[0].budget
        self.keep_states, self._has_state_variables = bool(keep_states), keep_states is True
        self._prober = Prober()
        available = {name for group in groups for name in group.window_shapes.names}
        available = {name for name in available if not name.startswith(COUNT_PREFIX)}
        standard = [name for name in (*EPISODE_METRICS, *EVALUATION_METRICS) if name in available]
        has_host_env = any(group.setups[0].on_host for group in groups)
        self._run_dtypes = _RUN_DTYPES | ({"failed": np.dtype(bool)} if has_host_env else {})
        reserved = {*coordinate_names, *RESERVED_NAMES, *_STORAGE_NAMES, *self._run_dtypes}
        self.variables = {name: name for name in standard} | {
            name: avoid_reserved_names(name, reserved) for name in sorted(available - {*standard})
        }
        """For each recorded metric, the name of its variable in the results."""
        self._requested = standard
        if metrics is not None:
            requested = [metrics] if isinstance(metrics, str) else [*metrics]
            _check_metrics(requested, [*self.variables.values(), *self._run_dtypes])
            self.variables = {k: v for k, v in self.variables.items() if v in requested}
            self._requested = [*self.variables.values()]
        self.curve_names = [*self.variables.values()]
        self.count_names = [COUNT_PREFIX + x for x in self.variables if self.budget.records_counts]
        """Only checkpoints store these, so they are not variables of the results."""
        self.variables |= {name: name for name in self.count_names}

    @property
    def attrs(self) -> dict[str, Any]:
        """These identify the request, so they omit the diagnostics that it did not name."""
        kept = "states" if self._has_state_variables else "checkpoints"
        names = [*self._requested, *_RUN_DTYPES, *[kept] * self.keep_states]
        return {"recorded": ", ".join(names), "record_every": self.budget.record_every}

    def make_layout(self) -> Layout:
        dtype = np.dtype(jax.dtypes.canonicalize_dtype(float))
        sizes: dict[str, int] = {self.budget.unit: self.budget.row_count}
        curves: Layout = dict.fromkeys(self.curve_names, (sizes, dtype))
        layouts: list[Layout] = [curves | {k: ({}, dtype) for k, dtype in self._run_dtypes.items()}]
        for group in self.groups if self._has_state_variables else []:
            state = jax.eval_shape(apply_deferred_updates, group.run_shapes.agent_state)
            arrays = jax.eval_shape(get_saved_arrays, state)
            probe = functools.partial(self._compute_probes, group.setups[0])
            arrays |= jax.eval_shape(probe, state)
            arrays[SPEC_NAME] = _encode_specs(group.setups)[0]
            layouts.append({k: ({f"{k}[]": x.size}, np.dtype(x.dtype)) for k, x in arrays.items()})
        return merge_layouts(layouts)

    def select_kept_arrays(self, group: Group, agent_states: Any) -> Any:
        """Returns the part of the agents' states that `get_state_rows` reads."""
        if not self._has_state_variables:
            return None
        if needs_template(group.setups[0].agent):  # The probes take a whole state.
            return agent_states
        return jax.tree.map(lambda x: None if is_buffer(x) else x, agent_states, is_leaf=is_buffer)

    def get_state_rows(
        self, group: Group, run_indices: np.ndarray, agent_states: Any, slots: np.ndarray
    ) -> Rows:
        """Returns what is kept of the final states of some runs, which are in `slots`."""
        if not self._has_state_variables:
            return {}
        agent_states = apply_deferred_updates(agent_states)
        rows = {name: np.asarray(x)[slots] for name, x in get_saved_arrays(agent_states).items()}
        cells, inverse = np.unique(group.get_setup_indices(run_indices), return_inverse=True)
        rows[SPEC_NAME] = _encode_specs([group.setups[i] for i in cells])[inverse]
        if needs_template(group.setups[0].agent):
            setups = [group.setups[i] for i in cells[inverse]]
            states = (_get_slot(agent_states, slot) for slot in slots)
            rows |= jax.tree.map(lambda *x: np.stack(x), *map(self._compute_probes, setups, states))
        return {name: x.reshape(len(slots), -1) for name, x in rows.items()}

    def _compute_probes(self, setup: Setup, state: Any) -> dict[str, Any]:
        return self._prober.compute_outputs(setup.agent, state, setup.env.observation_space)


def _check_metrics(requested: list[str], available: list[str]) -> None:
    for name in requested:
        if name not in available:
            needs_evaluation = name in EVALUATION_METRICS
            hint = "it needs eval_every" if needs_evaluation else suggest_name(name, available)
            raise ValueError(f"{name!r} is not a metric; {hint}")


@jax.jit
def _get_slot(states: Any, slot: Any) -> Any:
    return jax.tree.map(lambda x: x[slot], states)


def _encode_specs(setups: list[Setup]) -> np.ndarray:
    texts = np.array([encode_spec(setup.agent, setup.env).tobytes() for setup in setups])
    return texts[:, None].view(np.uint8)  # Padded with zeros.
