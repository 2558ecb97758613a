"""Learning algorithms."""

from jaxac.agents.linear.compatible import RLSEGAC, RLSTAC, SEGAC, STAC
from jaxac.agents.linear.conventional import INAC, RAC
from jaxac.agents.neural.cacla import CACLA, CACLAPlus
from jaxac.agents.neural.ddpg import DDPG, TD3
from jaxac.agents.neural.denfac import DENFAC, FAC, PublishedDENFAC
from jaxac.agents.neural.nfac import NFAC, NFACPlus
from jaxac.agents.neural.sac import SAC
from jaxac.agents.neural.xqc import XQC

__all__ = [
    "CACLA",
    "DDPG",
    "DENFAC",
    "FAC",
    "INAC",
    "NFAC",
    "RAC",
    "RLSEGAC",
    "RLSTAC",
    "SAC",
    "SEGAC",
    "STAC",
    "TD3",
    "XQC",
    "CACLAPlus",
    "NFACPlus",
    "PublishedDENFAC",
]
