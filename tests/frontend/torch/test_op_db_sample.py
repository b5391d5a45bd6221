"""A seeded sample of torch's own op tests has the results that the docs give."""

import random
import re

import pytest
from tests.helpers.support import ROOT

pytest.importorskip("torch")
pytest.importorskip("expecttest")

from tests.helpers.torch_ops import run_entry

SECTIONS = (ROOT / "docs" / "torch-ops.md").read_text(encoding="utf-8").split("\n## ")[1:]
STATUSES = {
    name: section.partition("\n")[0].lower()
    for section in SECTIONS
    for name in re.findall("`(.+?)`", section)
}


@pytest.mark.parametrize("name", random.Random(0).sample(sorted(STATUSES), 60))
def test_entry(name):
    status, detail = run_entry(name)
    assert status == STATUSES[name] and status not in ("wrong", "crashed"), detail
