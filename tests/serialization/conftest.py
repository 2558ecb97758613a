from tests.sweeps.conftest import step_counter

__all__ = ["step_counter"]
