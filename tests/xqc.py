"""XQC and its components as their equations read, with no code from jaxac.

A network is a list of layers, each a dict of `matrix`, and of `scale` and `offset` for the batch
normalisation of its inputs. The last layer also has a `bias`.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

EPSILON = 1e-3


def convert_to_layers(params):
    """Returns the layers of a `BatchNormParams`. The input's offset is 0."""
    sizes = [len(matrix) for matrix in params.matrices]
    *offsets, bias = np.split(np.append(np.zeros(sizes[0]), params.offsets), np.cumsum(sizes))
    scales = np.split(np.asarray(params.scales), np.cumsum(sizes)[:-1])
    layers = [
        {"matrix": np.asarray(matrix), "scale": scale, "offset": offset}
        for matrix, scale, offset in zip(params.matrices, scales, offsets, strict=True)
    ]
    layers[-1]["bias"] = bias
    return layers


def split_statistics(weights):
    """Returns a `BatchNormMLP`'s running mean and variance for each layer."""
    ends = np.cumsum([len(matrix) for matrix in weights.params.matrices])[:-1]
    return list(zip(*(np.split(np.asarray(x), ends) for x in weights.statistics), strict=True))


def run_network(layers, x, running_statistics=None):
    """Returns the outputs, and the statistics that each normalisation used."""
    statistics = []
    for index, layer in enumerate(layers):
        mean, variance = running_statistics[index] if running_statistics else (x.mean(0), x.var(0))
        statistics.append((mean, variance))
        x = layer["scale"] * (x - mean) / jnp.sqrt(variance + EPSILON) + layer["offset"]
        x = (jnp.maximum(x, 0) if index else x) @ layer["matrix"]
    return x + layers[-1]["bias"], statistics


def project_distribution(probabilities, returns, atoms):
    """Algorithm 1 of Bellemare et al. (2017), for one distribution."""
    projected, spacing = np.zeros(len(atoms)), atoms[1] - atoms[0]
    for probability, value in zip(probabilities, returns, strict=True):
        position = min((np.clip(value, atoms[0], atoms[-1]) - atoms[0]) / spacing, len(atoms) - 1)
        lower, upper = math.floor(position), math.ceil(position)
        projected[lower] += probability * (upper - position if lower < upper else 1)
        projected[upper] += probability * (position - lower)
    return projected


def draw_action(outputs, normal):
    mean, log_std = jnp.split(outputs, 2, -1)
    std = jnp.exp(jnp.clip(log_std, -10, 2))
    action = jnp.tanh(u := mean + std * normal)
    return action, (norm.logpdf(u, mean, std) - jnp.log(1 - action**2)).sum(-1)


def descend(layers, gradients, rate):
    """A step of SGD, after which each unit's incoming weights have a length of 1."""
    layers = jax.tree.map(lambda x, gradient: x - rate * gradient, layers, gradients)
    return [x | {"matrix": x["matrix"] / jnp.linalg.norm(x["matrix"], axis=0)} for x in layers]


def blend(old, new, rate):
    return jax.tree.map(lambda x, y: (1 - rate) * x + rate * y, old, new)


def run_update(networks, batch, normals, *, atoms, discount, rate, target_rate, target_entropy):
    """One update of the critics, the targets, the actor and the temperature, by SGD."""
    obs, action, reward, next_obs, terminated = batch
    temperature, row_count = np.exp(networks["log_temperature"]), len(obs)
    next_outputs = run_network(networks["actor"], next_obs, networks["actor_statistics"])[0]
    next_action, next_log_prob = draw_action(next_outputs, normals[1])
    joint = np.block([[obs, action], [next_obs, np.asarray(next_action)]])

    next_logits = [run_network(x, joint)[0][row_count:] for x in networks["targets"]]
    targets = []
    for i, candidates in enumerate(np.asarray(jax.nn.softmax(jnp.stack(next_logits, 1)))):
        lowest = min(candidates, key=lambda probabilities: probabilities @ atoms)
        soft_atoms = atoms - temperature * float(next_log_prob[i])
        returns = reward[i] + (0 if terminated[i] else discount) * soft_atoms
        targets.append(project_distribution(lowest, returns, atoms))

    def compute_critic_loss(layers):
        logits, statistics = run_network(layers, joint)
        log_probabilities = jax.nn.log_softmax(logits[:row_count])
        return -(np.array(targets) * log_probabilities).sum(1).mean(), statistics

    critics, critic_statistics = [], []
    for layers, old in zip(networks["critics"], networks["critic_statistics"], strict=True):
        gradients, statistics = jax.jit(jax.grad(compute_critic_loss, has_aux=True))(layers)
        critics.append(descend(layers, gradients, rate))
        critic_statistics.append(blend(old, statistics, 0.01))

    def compute_actor_loss(layers):
        outputs, statistics = run_network(layers, obs)
        action, log_prob = draw_action(outputs, normals[0])
        values = [
            jax.nn.softmax(run_network(critic, jnp.hstack([obs, action]), running)[0]) @ atoms
            for critic, running in zip(critics, critic_statistics, strict=True)
        ]
        loss = (temperature * log_prob - jnp.minimum(*values)).mean()
        return loss, (statistics, -log_prob.mean())

    gradients, (statistics, entropy) = jax.jit(jax.grad(compute_actor_loss, has_aux=True))(
        networks["actor"]
    )
    temperature_gradient = temperature * (entropy - target_entropy)
    return {
        "actor": descend(networks["actor"], gradients, rate),
        "actor_statistics": blend(networks["actor_statistics"], statistics, 0.01),
        "critics": critics,
        "critic_statistics": critic_statistics,
        "targets": blend(networks["targets"], critics, target_rate),
        "log_temperature": networks["log_temperature"] - rate * temperature_gradient,
    }


def compute_n_step_target(steps, start, step_count, discount, get_value):
    """Σ γⁱ rᵢ + γᵏ V(s_k), up to the end of the episode or of `steps`, a list of transitions."""
    total = 0.0
    for index, step in enumerate(steps[start : start + step_count]):
        total += discount**index * step.reward
        if step.terminated:
            return total
        if step.truncated:
            break
    return total + discount ** (index + 1) * get_value(step.next_obs)


def list_discounted_sums(steps, discount):
    """Returns each step's G, and G / (1 - γᵗ) at each time limit."""
    sums, limits, total, length = [], [], 0.0, 0
    for step in steps:
        total, length = discount * total + step.reward, length + 1
        sums.append(total)
        if step.truncated and discount < 1:
            limits.append(total / (1 - discount**length))
        if step.terminated or step.truncated:
            total, length = 0.0, 0
    return np.array(sums), limits
