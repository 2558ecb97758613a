import jax
import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def compilations():
    """A list that receives the duration of each XLA compilation, from any thread."""
    durations = []

    def record_duration(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            durations.append(duration)

    jax.monitoring.register_event_duration_secs_listener(record_duration)
    yield durations
    jax.monitoring.unregister_event_duration_listener(record_duration)
