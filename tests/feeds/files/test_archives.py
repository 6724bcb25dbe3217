import gzip
import io
import json
import tarfile
import zipfile

import pytest

from streamdedup.errors import InputError
from tests.feeds.files.saved import LINES, RECORDS, as_records, parquet, rss, workbook
from tests.feeds.samples import METRO, ORCHARD, PORT, page, read_file

MEMBERS = {
    "10.txt": ORCHARD.encode(),
    "sub/feed.jsonl.gz": gzip.compress(LINES.encode()),
    "2.html": page("地铁", METRO).encode("gbk"),
    "sub/news.parquet": parquet(RECORDS),
    "sub/news.xlsx": workbook({"News": [["id", "text"], ["w", PORT]]}),
    "sub/poll.xml": rss(RECORDS[:1]).encode(),
    "sub/~$news.xlsx": b"\1\0\0\0",
    "__MACOSX/._2.html": b"\0\5\x16\7",
    ".git/HEAD": b"ref: main",
}


def as_zip(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.mkdir("sub")
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def as_tar(members, mode="w"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


PACKERS = {"zip": as_zip, "tar": as_tar, "tgz": lambda members: as_tar(members, "w:gz")}


@pytest.mark.parametrize("kind", PACKERS)
def test_an_archive_reads_as_its_folder_does(tmp_path, kind):
    for name, data in MEMBERS.items():
        (path := tmp_path / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    unpacked = json.dumps(as_records(read_file(tmp_path / "folder")))
    packed = as_records(read_file(tmp_path / "packed", PACKERS[kind](MEMBERS)))
    assert packed == json.loads(unpacked.replace("/folder/", "/packed/"))
    assert [record["id"].rpartition("/")[2] for record in packed] == ["2.html", "10.txt", *"abcabcwa"]


@pytest.mark.parametrize("kind", PACKERS)
def test_a_member_over_the_limit_costs_only_itself(tmp_path, kind):
    members = {"1.txt": b"x" * 1_000_000, "2.txt": PORT.encode()}
    large, small = read_file(tmp_path / "f", PACKERS[kind](members), max_record_size=2000)
    assert (large.code, small.text) == ("too-large", PORT)


def test_the_format_option_is_for_the_members(tmp_path):
    assert as_records(read_file(tmp_path / "f.zip", as_zip({"part-0": LINES}), format="json")) == RECORDS


def test_archives_nest_only_so_deep(tmp_path):
    nested = as_tar({"a.zip": as_zip({"b.zip": as_zip({"f.jsonl": LINES})})})
    assert as_records(read_file(tmp_path / "f", nested)) == RECORDS
    with pytest.raises(InputError, match="archives deep"):
        read_file(tmp_path / "f", as_zip({"c.tar": nested}))


def test_an_archive_that_would_fill_the_disk_is_refused(tmp_path):
    zeros = gzip.compress(bytes(4 << 20)) * 100
    with pytest.raises(InputError, match="inflates to over"):
        read_file(tmp_path / "f.tgz", gzip.compress(as_tar({"a.txt": b"a"})) + zeros)


@pytest.mark.parametrize("kind", PACKERS)
def test_an_archive_cut_short_is_refused(tmp_path, kind):
    content = PACKERS[kind](MEMBERS)
    with pytest.raises(InputError, match="cut short"):
        read_file(tmp_path / "f", content[: len(content) // 3])


def test_a_tar_cut_between_its_members_is_refused(tmp_path):
    with pytest.raises(InputError, match="cut short"):
        read_file(tmp_path / "f", as_tar({"a.txt": b"a", "b.txt": b"b"})[:1100])


def test_a_word_document_is_not_taken_for_an_archive(tmp_path):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as document:
        document.writestr("[Content_Types].xml", "<Types/>")
        document.writestr("word/document.xml", "<document/>")
    with pytest.raises(InputError, match="Office document"):
        read_file(tmp_path / "letter.docx", content.getvalue())
    assert [result.code for result in read_file(tmp_path)] == ["malformed"]
