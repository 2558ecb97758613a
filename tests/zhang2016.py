"""Zhang et al. (2016) as printed, in float64 NumPy. It shares no code with jaxac."""

import numpy as np


def step_mountain_car(s, a, force=0.001):
    v = np.clip(s[1] + force * np.clip(a[0], -1, 1) - 0.0025 * np.cos(3 * s[0]), -0.07, 0.07)
    x = np.clip(s[0] + v, -1.5, 0.5)
    return np.array([x, 0 if x == -1.5 else v]), 100 if x == 0.5 else -1, x == 0.5


def step_puddle_world(s, a, goal=0.1):
    def compute_pdf(p, mu, sigma):
        return np.exp(-((p - mu) ** 2) / (2 * sigma**2)) / (np.sqrt(2 * np.pi) * sigma)

    x, y = np.clip(s + 0.025 * np.clip(a, -1, 1), 0, 1)
    r = -1 - 2 * (
        compute_pdf(x, 0.3, 0.1) * compute_pdf(y, 0.6, 0.03)
        + compute_pdf(x, 0.4, 0.03) * compute_pdf(y, 0.5, 0.1)
        + compute_pdf(x, 0.8, 0.03) * compute_pdf(y, 0.9, 0.1)
    )
    return np.array([x, y]), r, abs(x - 1) + abs(y - 1) < goal


def compute_rbf(s, lb, ub):
    sigma = (np.array(ub) - lb) / (9 * np.sqrt(2))
    centres = [(x, y) for x in np.linspace(lb[0], ub[0], 10) for y in np.linspace(lb[1], ub[1], 10)]
    return np.exp(-(((s - np.array(centres)) ** 2) / (2 * sigma**2)).sum(axis=1))


def compute_grad_log_pi(a, mu, sigma, phi):
    return np.concatenate([(a[i] - mu[i]) / sigma**2 * phi for i in range(len(a))])  # Eq. 21


def run_algorithm_1(epsilon, w, mu, sigma, phi, rho, uniform):
    n, candidates, advantages = len(mu), [], []
    for j in range(1, 2**n + 1):
        signs = np.array([(-1) ** ((j - 1) // 2 ** (n - i)) for i in range(1, n + 1)])
        candidates.append(mu + signs * rho * sigma)  # Eq. 23
        advantages.append(w @ compute_grad_log_pi(candidates[-1], mu, sigma, phi))
    # ρ's signs are random, so the first candidate is a uniformly random one.
    return candidates[0 if uniform < epsilon else np.argmax(advantages)]


def run_algorithms_2_and_3(
    task,
    noises,
    *,
    uses_rls,
    natural,
    epsilon,
    sigma,
    gamma,
    lam,
    beta,
    alpha_r,
    alpha_xi,
    alpha_theta,
):
    """Yields the action, the learned values and the episode's end reason, after each step."""
    step, s0, lb, ub, n, max_steps = task
    M, N = 100, 100 * n
    theta, xi, z = np.zeros(N), np.zeros(M + N), np.zeros(M + N)
    P, r_bar, s, t = 0.15 * np.eye(M + N), 0.0, np.array(s0), 0
    for rho, uniform in noises:
        phi = compute_rbf(s, lb, ub)
        mu = theta.reshape(n, M) @ phi
        a = run_algorithm_1(epsilon, xi[M:], mu, sigma, phi, rho, uniform)
        s, r, absorbing = step(s, a)
        score = compute_grad_log_pi(a, mu, sigma, phi)
        psi = np.concatenate([phi, score])
        varphi = (
            np.zeros(M + N) if absorbing else np.concatenate([compute_rbf(s, lb, ub), np.zeros(N)])
        )
        r_bar = (1 - alpha_r) * r_bar + alpha_r * r  # Eq. 11
        z = gamma * lam * z + psi  # Eqs. 12 and 14
        delta = r - r_bar + xi @ (gamma * varphi - psi)  # Eq. 32
        if uses_rls:
            h, g = (psi - gamma * varphi) @ P, P @ z
            k = 1 + h @ z
            P = P - np.outer(g, h) / k  # Eq. 30
            xi = xi + delta * g / k  # Eq. 31
        else:
            xi = xi + alpha_xi * delta * z  # Eq. 39
        w = xi[M:]
        theta = theta + alpha_theta * (w if natural else (w @ score) * score)  # Eq. 18 or 34
        xi = np.concatenate([xi[:M], beta * w])  # Eq. 35
        t += 1
        end_reason = "terminated" if absorbing else "truncated" if t == max_steps else None
        if end_reason:
            s, z, t = np.array(s0), np.zeros(M + N), 0
        yield a, np.concatenate([theta, xi, z, [r_bar]]), end_reason


def compute_central_differences(function, x, h=1e-6):
    """The Jacobian by central differences, with the input's axis last."""
    steps = h * np.eye(len(x))
    return np.stack([(function(x + d) - function(x - d)) / (2 * h) for d in steps], -1)


def run_with_any_policy(
    name, transitions, compute_mu_sigma, theta, *, gamma, lam, get_alphas, beta=1
):
    """RAC, INAC or Algorithm 3, for any mean and σ. `get_alphas(t)` returns the four step sizes.

    Yields θ, v, w and r̄ after each (φ, a, r, φ', terminated, truncated).
    """
    M, N = len(transitions[0][0]), len(theta)
    v, w, z_v, z_theta, r_bar = np.zeros(M), np.zeros(N), np.zeros(M), np.zeros(N), 0
    for t, (phi, a, r, next_phi, terminated, truncated) in enumerate(transitions):
        alpha_r, alpha_v, alpha_w, alpha_theta = get_alphas(t)
        score = compute_eq_21(a, compute_mu_sigma, theta, phi)
        r_bar = (1 - alpha_r) * r_bar + alpha_r * r  # Eq. 11
        delta = r - r_bar + v @ (gamma * next_phi * (not terminated) - phi)  # Eq. 10
        z_v = gamma * lam * z_v + phi  # Eq. 12
        z_theta = gamma * lam * z_theta + score  # Eq. 14
        if name == "SEGAC":
            delta -= w @ score  # Eq. 32
            w = w + alpha_v * delta * z_theta  # Eq. 39
            theta, w = theta + alpha_theta * (w @ score) * score, beta * w  # Eqs. 34 and 35
        elif name == "INAC":
            w = w + alpha_w * (delta * z_theta - np.outer(score, score) @ w)  # Eq. 17
            theta = theta + alpha_theta * w  # Eq. 18
        else:
            theta = theta + alpha_theta * delta * z_theta  # Eq. 16
        v = v + alpha_v * delta * z_v  # Eq. 13
        if terminated or truncated:
            z_v, z_theta = 0 * z_v, 0 * z_theta
        yield theta, v, w, r_bar


def compute_eq_21(a, compute_mu_sigma, theta, phi):
    mu, sigma = compute_mu_sigma(theta, phi)
    d_mu, d_sigma = compute_central_differences(
        lambda theta: np.array(compute_mu_sigma(theta, phi)), theta
    )
    rho = (a - mu) / sigma
    return (a - mu) / sigma**2 @ d_mu + (rho**2 - 1) / sigma @ d_sigma
