"""Made-up stories, and short ways to read them."""

import json
from pathlib import Path

from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.files.streams import BLOCK_BYTES
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import RawRecord
from tests.feeds.shared_pool import POOL

PORT = (
    "The port of Marlow Bay reopened on Tuesday after a storm closed it for nine days, the harbour authority said.\n"
    "Divers cleared 14 sunken containers from the main channel, and pilots brought in the first tanker at dawn.\n"
    "Shipping agents expect the queue of 37 vessels to clear by the weekend, if the wind stays in the west."
)
ORCHARD = (
    "Orchard growers in the Vale of Kettering are testing small drones that dust blossom with pollen.\n"
    "The trial covers pears and plums, and runs on the cold mornings when bees stay in their hives.\n"
    "A first count of the fruit is due in June, and the agricultural college will publish it."
)
METRO = (
    "青川市轨道交通四号线今天上午开通运营。线路全长三十一公里，连接城北新区与南湖机场，市民可凭交通卡或手机扫码进站。"
)


def read_one(value, *, key=None, headers=(), timestamp=None, **settings):
    """`value` is a message's bytes, or what to send as JSON."""
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    with RecordReader(FeedSettings(**settings), pool=POOL) as reader:
        return reader.read([RawRecord(value, "news:0:7", timestamp, key, headers)])[0]


def read_file(path: Path, content: bytes | str | None = None, *, block_bytes=BLOCK_BYTES, **settings):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    feed = FeedSettings(**settings)
    with RecordReader(feed, pool=POOL) as reader:
        return [result for batch in InputFiles([path], feed, block_bytes).batches() for result in batch.read(reader)]


def json_lines(records) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def page(title: str, story: str, head: str = "", extra: str = "") -> str:
    menu = "".join(f'<li><a href="/{n}">Section number {n} of the Courier</a></li>' for n in range(60))
    paragraphs = "".join(f"<p>{paragraph}</p>" for paragraph in story.splitlines())
    return (
        f"<!DOCTYPE html><html><head>{head}<title>{title} | Courier</title><script>if (a<b) track('<div>')</script>"
        f"</head><body><nav><ul>{menu}</ul></nav><div><h1>{title}</h1><div>{paragraphs}</div>{extra}</div>"
        "<footer>All rights reserved by the Courier.</footer></body></html>"
    )
