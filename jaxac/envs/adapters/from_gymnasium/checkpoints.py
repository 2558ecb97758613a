"""Saves the state of a run's simulator as the seed and the actions of its current episode."""

import base64
import json
from typing import Any

import numpy as np

from jaxac.envs.adapters.from_gymnasium import instances
from jaxac.envs.adapters.from_gymnasium.failures import error_capture
from jaxac.envs.adapters.from_gymnasium.runners import RunnerState


def save_instance(state: RunnerState, instance_id: int) -> bytes:
    """Returns JSON, which is empty if the instance is unknown."""
    record = instances.bind_simulator(instances.get_record, state.simulators[0])(instance_id)
    return json.dumps(record._asdict(), default=_encode_value).encode() if record else b""


def restore_instance(state: RunnerState, data: bytes) -> tuple[Any, bool] | None:
    """Returns what `replay_record` does, or None if the simulator has failed."""
    record = instances.EpisodeRecord(**json.loads(data, object_hook=_decode_value))
    try:
        return instances.bind_simulator(instances.replay_record, state.simulators[0])(record)
    except BaseException as error:
        if not error_capture.capture_error(error):
            raise
        return None


def _encode_value(value: Any) -> dict[str, Any]:
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    is_scalar = isinstance(value, np.generic)
    return {"$array": value.tolist(), "dtype": value.dtype.name, "is_scalar": is_scalar}


def _decode_value(fields: dict[str, Any]) -> Any:
    if "$bytes" in fields:
        return base64.b64decode(fields["$bytes"])
    if "$array" in fields:
        array = np.array(fields["$array"], fields["dtype"])
        return array[()] if fields["is_scalar"] else array
    return fields
