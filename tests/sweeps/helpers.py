"""Tests that use this agent and this environment share compiled programs."""

import functools

import jaxac
from jaxac import agents, envs

AGENT, ENV = agents.SEGAC(), envs.PuddleWorld(max_steps=60)
run_sweep = functools.partial(jaxac.sweep, progress=False)
