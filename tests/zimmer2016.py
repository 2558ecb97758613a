"""Networks, Adam, a fitted iteration and a DDPG update, as a reference in float64 NumPy.

A network is a list of (matrix, bias), with leaky ReLUs between them.
"""

import numpy as np
from scipy import stats


def run_forward(layers, x, statistics=None):
    """Returns the outputs, and a function from their gradient to the layers' and the inputs'.

    `statistics` is None for no normalisation, "batch" for the batch's own, or a list of
    (mean, variance). The last result is the statistics used.
    """
    tape, applied_statistics = [], []
    for i, (matrix, bias) in enumerate(layers):
        is_hidden, scale = i < len(layers) - 1, None
        if statistics is not None and is_hidden:
            mean, variance = (x.mean(0), x.var(0)) if statistics == "batch" else statistics[i]
            applied_statistics.append((mean, variance))
            scale = 1 / np.sqrt(variance + 1e-5)
            x = (x - mean) * scale
        z = x @ matrix + bias
        activation_slope = np.where(z >= 0, 1, 0.01) if is_hidden else 1
        tape.append((x, scale, matrix, activation_slope))
        x = z * activation_slope

    def run_backward(g):
        gradients = []
        for x, scale, matrix, activation_slope in reversed(tape):
            g = g * activation_slope
            gradients.insert(0, (x.T @ g, g.sum(0)))
            g = g @ matrix.T
            if scale is not None:
                if statistics == "batch":
                    g = g - g.mean(0) - x * (g * x).mean(0)
                g = g * scale
        return gradients, g

    return x, run_backward, applied_statistics or None


def run_adam(layers, gradient, steps, rate, b1=0.9, max_norm=np.inf):
    """Takes `steps` steps of Adam from its initial state."""
    shapes = [p.shape for layer in layers for p in layer]
    m = v = 0

    def flatten_layers(layers):
        return np.concatenate([np.ravel(p) for layer in layers for p in layer])

    for t in range(1, steps + 1):
        g = flatten_layers(gradient(layers))
        g *= min(1, max_norm / np.linalg.norm(g))
        m, v = b1 * m + (1 - b1) * g, 0.999 * v + 0.001 * g**2
        new = flatten_layers(layers) - rate * m / (1 - b1**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        parts = np.split(new, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        parts = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        layers = list(zip(parts[::2], parts[1::2], strict=True))
    return layers


def compute_density(a, mean, std):
    mean = np.clip(mean, -1 - 3 * std, 1 + 3 * std)
    return stats.truncnorm.pdf(a, (-1 - mean) / std, (1 - mean) / std, mean, std).prod(-1)


def run_fitted_iteration(
    actor,
    critic,
    initial_params,
    data,
    *,
    batch_norm,
    weight,
    invert,
    std,
    gamma,
    C,
    G,
    **adam_options,
):
    """The poster's loop body. `actor` and `critic` are pairs of layers and statistics."""
    s, a, r, next_s, absorbing, p_b = data
    n, mode = len(s), "batch" if batch_norm else None
    next_a = np.clip(run_forward(actor[0], next_s, actor[1])[0], -1, 1)
    next_q = run_forward(critic[0], np.hstack([next_s, next_a]), critic[1])[0][:, 0]
    y = np.where(absorbing, r, r + gamma * next_q)
    ratio = compute_density(a, run_forward(actor[0], s, actor[1])[0], std) / p_b
    w = {
        "truncated": np.minimum(1, ratio),
        "inverse": 1 / p_b,
        "tempered_inverse": p_b ** (-1 / a.shape[1]),
        "none": 1,
    }[weight]

    def compute_critic_gradient(layers):
        q, run_backward, _ = run_forward(layers, np.hstack([s, a]), mode)
        return run_backward((w * (q[:, 0] - y))[:, None] / n)[0]

    critic = run_adam(initial_params[1], compute_critic_gradient, C, **adam_options)
    frozen_statistics = run_forward(critic, np.hstack([s, a]), mode)[2]

    def compute_actor_gradient(layers):
        u, run_backward, _ = run_forward(layers, s, mode)
        _, run_critic_backward, _ = run_forward(critic, np.hstack([s, u]), frozen_statistics)
        g = run_critic_backward(-np.ones((n, 1)))[1][:, s.shape[1] :]
        if invert:
            g = g * np.where(g < 0, (1 - u) / 2, (u + 1) / 2)
        return run_backward(g / n)[0]

    return run_adam(initial_params[0], compute_actor_gradient, G, **adam_options), critic


def run_ddpg_update(actor, critics, targets, data, *, noise, gamma, tau, rate):
    """One update with one critic or more. Returns the actor, the critics and their targets."""
    (s, a, r, next_s, absorbing, _), n = data, len(data[0])
    next_a = np.clip(np.tanh(run_forward(targets[0], next_s)[0]) + noise, -1, 1)
    next_q = np.min([run_forward(c, np.hstack([next_s, next_a]))[0][:, 0] for c in targets[1:]], 0)
    y = np.where(absorbing, r, r + gamma * next_q)

    def compute_critic_gradient(layers):
        q, run_backward, _ = run_forward(layers, np.hstack([s, a]))
        return run_backward((q - y[:, None]) / n)[0]

    critics = [run_adam(critic, compute_critic_gradient, 1, rate) for critic in critics]

    def compute_actor_gradient(layers):
        z, run_backward, _ = run_forward(layers, s)
        slope = run_forward(critics[0], np.hstack([s, np.tanh(z)]))[1](np.ones((n, 1)))[1]
        return run_backward(-slope[:, s.shape[1] :] / np.cosh(z) ** 2 / n)[0]

    networks = [run_adam(actor, compute_actor_gradient, 1, rate), *critics]
    updated_targets = [
        [
            tuple(tau * p + (1 - tau) * q for p, q in zip(*pair, strict=True))
            for pair in zip(new, old, strict=True)
        ]
        for new, old in zip(networks, targets, strict=True)
    ]
    return networks, updated_targets
