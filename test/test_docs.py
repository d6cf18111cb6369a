import re
import runpy
from pathlib import Path

import yaml

from group3d.config import NodeConfig

ROOT = Path(__file__).parents[1]


def test_the_settings_page_is_current(capsys):
    runpy.run_path(str(ROOT / "scripts" / "settings_page.py"))
    assert capsys.readouterr().out == (ROOT / "docs" / "settings.md").read_text("utf-8")


def test_the_parameter_files_examples_are_valid():
    text = (ROOT / "config" / "group3d.yaml").read_text().replace("\n    # ", "\n    ")
    assert NodeConfig(**yaml.safe_load(text)["/**/group3d"]["ros__parameters"]).extra_labels == ("pallet", "forklift")


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    targets = [
        page.parent / link for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert targets and [target for target in targets if not target.exists()] == []
