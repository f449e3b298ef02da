"""constraints.txt: the tests run the versions that it names."""

import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[1]
LINES = (CHECKOUT / "constraints.txt").read_text().splitlines()
PINS = {pin.name: pin.specifier for pin in (Requirement(line) for line in LINES if line and line[0] != "#")}


@pytest.mark.parametrize("name", PINS)
def test_the_installed_version_is_the_pinned_one(name):
    try:
        installed = metadata.version(name)
    except metadata.PackageNotFoundError:
        pytest.skip(f"{name} is of an extra that is not installed")
    assert installed in PINS[name], "run `make install`"


def test_the_pins_lie_in_the_ranges_that_users_get():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    needs = map(Requirement, sum(project["optional-dependencies"].values(), project["dependencies"]))
    ranges = {need.name: need.specifier for need in needs}
    exact = {name: pin.version for name, pins in PINS.items() for pin in pins if pin.operator == "=="}
    assert {"torch", "transformers", "trl", "vllm"} <= exact.keys()
    assert [name for name in exact.keys() & ranges.keys() if exact[name] not in ranges[name]] == []
