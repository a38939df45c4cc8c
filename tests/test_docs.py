"""Runs each page's python blocks in order, in one process and an empty folder. With no GPU, "cuda" reads "cpu".

A block that needs the reader's own files is left out by the line `<!-- not run -->` above it; it must still parse.
"""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(<!-- not run -->\s*)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TEXTS = {str(page.relative_to(ROOT)): page.read_text(encoding="utf-8") for page in PAGES}


@pytest.mark.parametrize("page", [page for page, text in TEXTS.items() if BLOCK.search(text)])
def test_examples_run(page, device, compiling_env, tmp_path):
    script = ""
    for block in BLOCK.finditer(TEXTS[page]):
        ast.parse(block[2], page)
        if not block[1]:
            # Padded, so that a traceback gives the page's line numbers.
            script += "\n" * (TEXTS[page].count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    if device == "cpu":
        script = script.replace('"cuda"', '"cpu"').replace(".cuda()", "")
    (tmp_path / "examples.py").write_text(script, encoding="utf-8")
    (tmp_path / "tuning_configs").symlink_to(ROOT / "tuning_configs")
    subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, env=compiling_env, check=True)


@pytest.mark.parametrize("page", TEXTS)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", TEXTS[page], flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []
