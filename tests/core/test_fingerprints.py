import sys
import types

import jax
import optax
import pytest

from jaxac.core.fingerprints import ContentHasher, compute_fingerprint

SOURCE = '''
import dataclasses, functools, threading, jax, numpy as np, settings
GRAVITY, UNUSED, mass, RNG, LOCK = 9.8, 1, 5, np.random.default_rng(), threading.Lock()

@dataclasses.dataclass
class Config:
    length: float = 0.5

CONFIG = Config(length=2.0)

@functools.cache
def get_friction(scale=3):
    return 0.25 * scale

class Base:
    limit = np.zeros(5000)

    @property
    def torque(self):
        return [x * 7 for x in range(2)]

class Simulator(Base):
    def step(self):
        """A docstring."""
        with LOCK:  # A comment.
            return self.mass * GRAVITY * get_friction() * CONFIG.length * settings.DT + RNG.random()
'''


def hash_simulator(monkeypatch, old="", new="", time_step=0.1):
    assert old in SOURCE
    for name, source in ("settings", f"DT = {time_step}"), ("script", SOURCE.replace(old, new)):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec(source, vars(module))
    return ContentHasher().hash_value(module.Simulator)


@pytest.mark.parametrize(
    "old, new, is_same",
    [
        ("A comment.", "Another.\n", True),
        ('"""A docstring."""', "", True),
        ("9.8, 1, 5", "9.8, 2, 6", True),
        ("9.8", "9.81", False),
        ("scale=3", "scale=4", False),
        ("0.25", "0.5", False),
        ("length=2.0", "length=3.0", False),
        ("x * 7", "x * 8", False),
        ("+ RNG", "- RNG", False),
        ("zeros(5000)", "float64(np.arange(5000) == 2500)", False),
    ],
)
def test_hash_of_a_class_follows_what_it_computes(monkeypatch, old, new, is_same):
    assert (hash_simulator(monkeypatch) == hash_simulator(monkeypatch, old, new)) == is_same


def test_hash_includes_constants_of_other_modules(monkeypatch):
    assert hash_simulator(monkeypatch) != hash_simulator(monkeypatch, time_step=0.2)


def test_hash_includes_a_model_file(tmp_path):
    hashes = set()
    for content in "<a/>", "<b/>", "<a/>":
        (tmp_path / "model.xml").write_text(content)
        hashes.add(ContentHasher().hash_value({"xml_file": tmp_path / "model.xml"}))
    assert len(hashes) == 2


@pytest.mark.parametrize(
    "make_function",
    [
        lambda k: lambda x: jax.lax.cond(x > 0, lambda: k, lambda: 0.0),
        lambda k: lambda x: jax.lax.fori_loop(0, int(k), lambda _, y: y * y, x),
        lambda k: jax.jit(lambda x: jax.nn.relu(x + k)),
        lambda k: lambda x: x ** int(k),
        lambda k: lambda x: jax.pure_callback(lambda y: y * k, x, x),
        lambda k: optax.linear_schedule(1, 0, k),
    ],
)
def test_fingerprint_follows_nested_constants(make_function):
    first, same, other = (compute_fingerprint(make_function(k), 1.0) for k in (2.0, 2.0, 3.0))
    assert first == same != other
