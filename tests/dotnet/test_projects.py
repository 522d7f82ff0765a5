"""The samples and the benchmark build, with the analyzers on."""

import pytest

from tools.workspace import ROOT

PROJECTS = sorted([*ROOT.glob("samples/*/*.csproj"), *ROOT.glob("tools/*/*.csproj")])


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.parent.name)
def test_project_builds_without_warnings(sdk, project):
    assert sdk.build(project.parent).exists()
