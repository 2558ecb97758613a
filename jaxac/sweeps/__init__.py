"""Many runs at once: the only code that keeps state on the host."""

from jaxac.sweeps.api import sweep
from jaxac.sweeps.planning.sampling import sample_settings
from jaxac.sweeps.selection import select
from jaxac.sweeps.storage.directory import load

__all__ = ["load", "sample_settings", "select", "sweep"]
