"""The Python examples of gradients, user functions and a learner of one's own run as they are printed."""

import numpy as np

import cntk_bridge
from cntk_bridge.serialization import user_functions
from tests.docs.pages import code
from tools.workspace import ROOT

GUIDE = ROOT / "docs" / "guide"


def test_the_examples_run(monkeypatch):
    monkeypatch.setattr(user_functions, "factories", {})
    names = dict(vars(cntk_bridge))
    exec(code(GUIDE / "extending.md", "python"), names)
    np.testing.assert_allclose(names["w"].Value(), [2.8, 2.7])

    names["model"] = names["loss"]
    exec(code(GUIDE / "learners.md", "python universal"), names)
    names["learner"].Update(names["gradients"], 2)
    np.testing.assert_allclose(names["w"].Value(), [2.799, 2.699])
