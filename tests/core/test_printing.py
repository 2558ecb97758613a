from unittest import mock

import optax

from jaxac import Box, agents, envs, features, policies


def test_str_evaluates_to_equal_struct():
    namespace = vars(agents) | vars(policies) | vars(features) | vars(envs) | {"adam": optax.adam}
    for struct in agents.SEGAC(), agents.DENFAC(batch_size=None), envs.Acrobot():
        assert eval(str(struct), namespace) == struct
        printer = mock.Mock()
        struct._repr_pretty_(printer, cycle=False)  # IPython's display hook.
        printer.text.assert_called_once_with(str(struct))
        assert max(map(len, str(struct).splitlines())) < 89 and "0x" not in str(struct)
    assert str(Box(0, [0.5, float("inf")])) == "Box([0, 0], [0.5, inf])"
