"""Installs other libraries, each in a separate virtual environment under .cache/."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

TORCH_REQUIREMENT = "torch==2.13.0"


def install_packages(name: str, *packages: str, without_dependencies: str | None = None) -> Path:
    """Installs `packages` into .cache/`name` if necessary, and returns its interpreter."""
    venv_directory = Path(".cache", name)
    marker, requirements = venv_directory / "ready", repr((packages, without_dependencies))
    if not marker.exists() or marker.read_text() != requirements:
        subprocess.run([sys.executable, "-m", "venv", venv_directory], check=True)
        command = [venv_directory / "bin/pip", "install", "--quiet"]
        subprocess.run([*command, *packages], check=True)
        if without_dependencies:
            subprocess.run([*command, "--no-deps", without_dependencies], check=True)
        marker.write_text(requirements)
    return venv_directory.absolute() / "bin/python"


def install_sbx() -> Path:
    return install_packages("sbx", "sbx-rl==0.28.0", "gymnasium[mujoco]", TORCH_REQUIREMENT)


def install_mushroom() -> Path:
    """MushroomRL requires pygame, which has no wheel for Python 3.14. pygame-ce replaces it."""
    packages = "matplotlib", "opencv-python-headless", "pygame-ce", "scikit-learn", "tqdm"
    return install_packages(
        "mushroom", *packages, TORCH_REQUIREMENT, without_dependencies="mushroom-rl==1.10.1"
    )


def install_rejax() -> Path:
    """Installs rejax with the JAX version of the current environment."""
    jax_version = version("jax")
    return install_packages(
        f"rejax-jax{jax_version}", "rejax==0.1.3", "gymnax==0.0.9", f"jax=={jax_version}"
    )
