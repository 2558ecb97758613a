"""The neural agents' base settings in the documented studies, which differ from the defaults."""

from jaxac import agents, policies

_FITTED_OPTIONS = {
    "policy": policies.TruncatedGaussian(std=1),
    "reward_scale": 1,
    "observation_prior": True,
    "max_fit_interval": None,
}

DENFAC = agents.DENFAC().replace(**_FITTED_OPTIONS, importance_weight="truncated")
FAC = agents.FAC().replace(**_FITTED_OPTIONS, importance_weight="inverse", normalization="none")
DDPG = agents.DDPG(reward_scale=1, standardize=False)
TD3 = agents.TD3(reward_scale=1, standardize=False)
NFAC_PLUS = agents.NFACPlus(reward_scale=0.1, observation_prior=True)
CACLA_PLUS = agents.CACLAPlus(reward_scale=0.1, observation_prior=True)
