"""Scores the shipped judge on templated notices, where nearly every close pair is a look-alike. It is fitted on none.

    python -m training.notices

The streams are made from public packages, with pip, npm and Debian 12's apt: PyUp's security advisories (CC BY-NC 4.0),
a week of the USGS's earthquakes, and Debian's catalogue. Their texts are not committed. In training/notice_labels, a
close pair of the catalogue is a look-alike because it lists two packages, and the other pairs are model-labelled.
"""

import gzip
import json
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from training.end_to_end import verdicts_of
from training.streams import Tally, read_streams

LABELS = Path(__file__).with_name("notice_labels")
LANGUAGES = ("en", "fr", "it", "ja", "ko", "ru", "uk", "zh_CN")
# Rules were chosen on packages that the labels leave out, nearly all before "m". English ends where the other
# languages begin, so that they share no pair.
_ENGLISH_FROM, _OTHERS_FROM = "m", "r"
_PACKAGE = re.compile(r"Package: (.*)\nDescription-md5: (.*)\nDescription-\w+: (.*)\n((?s:.*))")


def advisories(folder: Path) -> Iterator[dict[str, str]]:
    _run(folder, sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "safety-db==2021.7.17")
    with zipfile.ZipFile(next(folder.glob("safety_db*.whl"))) as wheel:
        database = json.loads(wheel.read("safety_db/insecure_full.json"))
    del database["$meta"]
    found = [
        (int(each["id"].partition("-")[2]), name, each["advisory"]) for name in database for each in database[name]
    ]
    for number, name, text in sorted(found):
        yield {"id": f"{number}-{name}", "text": text}


def earthquakes(folder: Path) -> Iterator[dict[str, str]]:
    _run(folder, "npm", "pack", "--silent", "vega-datasets@3.3.1")
    with tarfile.open(next(folder.glob("vega-datasets*.tgz"))) as archive:
        features = json.load(archive.extractfile("package/data/earthquakes.json"))["features"]
    for feature in reversed(features):
        yield {"id": feature["id"], "text": feature["properties"]["title"], "date": feature["properties"]["time"]}


def catalogues(folder: Path) -> Iterator[tuple[str, list[dict[str, str]]]]:
    """Yields each language with its descriptions of packages. No two of them list the same thing."""
    (folder / "partial").mkdir()
    options = f"-oDir::State::Lists={folder}", f"-oAcquire::Languages={','.join(LANGUAGES)}"
    _run(folder, "apt-get", "update", *options)
    for path in folder.glob("*_bookworm_main_i18n_Translation-*"):
        language, records = unquote(path.stem.rpartition("-")[2])[:2], []
        for entry in _run(folder, "/usr/lib/apt/apt-helper", "cat-file", str(path)).split("\n\n"):
            if match := _PACKAGE.match(entry):
                name, digest, title, lines = match.groups()
                text = "\n".join(" ".join(paragraph.split()) for paragraph in lines.split("\n .\n"))
                if name >= _ENGLISH_FROM and (name < _OTHERS_FROM) == (language == "en"):
                    records.append({"id": f"{language}-{name}-{digest[:4]}", "title": title, "text": text})
        yield language, sorted(records, key=lambda record: record["id"])


def _run(folder: Path, *command: str) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_streams(folder: Path) -> None:
    by_language = dict(catalogues(folder))
    streams = {
        "en-security-notices": advisories(folder),
        "en-quake-notices": earthquakes(folder),
        "en-package-notices": by_language.pop("en"),
        "multi-package-notices": [record for language in sorted(by_language) for record in by_language[language]],
    }
    (folder / "streams").mkdir()
    for name, records in streams.items():
        with gzip.open(folder / "streams" / f"{name}.jsonl.gz", "wt", encoding="utf-8") as lines:
            lines.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def main() -> None:
    tally = Tally("notices")
    with tempfile.TemporaryDirectory() as folder:
        make_streams(Path(folder))
        for stream in read_streams(Path(folder), LABELS):
            for verdict in verdicts_of(stream.documents):
                tally.add(stream.name, stream.labels.get(verdict.id, ("unjudged",))[0], verdict.is_duplicate)
    print(tally)


if __name__ == "__main__":
    main()
