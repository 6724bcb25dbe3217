"""The manual's examples run, and its links lead somewhere."""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_a_target():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, link))
    assert broken == []


def test_the_python_examples_run(tmp_path):
    examples = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)]
    done = subprocess.run([sys.executable, "-c", "\n".join(examples)], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == ""
    assert "duplicate a " in done.stdout
    assert "[False, True]" in done.stdout
    assert "kept: ['a']" in done.stdout


def test_the_scrapy_pipeline_drops_a_repost(tmp_path):
    pipeline = re.search(r"```python\n(from scrapy.*?)```", (ROOT / "docs/library.md").read_text("utf-8"), re.S)[1]
    spider = """
import scrapy

class Spider(scrapy.Spider):
    name, custom_settings = "made-up", {"ITEM_PIPELINES": {DropReposts: 1}, "TELNETCONSOLE_ENABLED": False}

    async def start(self):
        for site in "ab":
            yield {"url": f"https://{site}.example/ferry", "text": "Ferry resumes on Monday"}
"""
    (tmp_path / "spider.py").write_text(pipeline + spider)
    command = [sys.executable, "-m", "scrapy", "runspider", "spider.py", "-o", "items.jsonl"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    (item,) = map(json.loads, (tmp_path / "items.jsonl").read_text().splitlines())
    assert item["story"] and f"a copy of {item['url']}" in done.stderr
