"""Web addresses, reduced to one spelling so that two links to the same page compare equal."""

import re
from urllib.parse import urlsplit

from w3lib.url import canonicalize_url

_ADDRESS = re.compile(r"https?://[^\s/?#]", re.IGNORECASE)
# Most addresses need no mending, and seeing that is fifty times as quick as parsing them.
_PLAIN_ADDRESS = re.compile(r"https?://(?:www\.)?+([a-z0-9.-]+(?:/(?![./])[\w.,~-]*)+)", re.ASCII)
# Only names that never choose a page. Some sites keep an article's number in `ref`, `cid` or `source`.
_TRACKING = re.compile(
    r"(?:utm|mtm|itm|pk|mc|hsa|oly|vero)_\w+"
    r"|(?:fb|g|d|tw|tt|y)clid|msclkid|[gw]braid|igshid|mibextid|mkt_tok|_ga|_gl|_hsenc|_hsmi"
    r"|spm|cmpid|ocid|ncid|smid|xtor|ref_src|ref_url|guccounter|guce_referrer\w*",
    re.IGNORECASE,
)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def is_url(text: str) -> bool:
    """Returns whether `text` starts as a web address does."""
    return _ADDRESS.match(text) is not None


def canonical_url(url: str) -> str:
    """Returns the address without its scheme, `www.`, tracking values and anchor. The path keeps its case.

    >>> canonical_url("https://WWW.example.org/News/1?utm_source=feed&page=2#top")
    'example.org/News/1?page=2'

    Text that is not a well-formed address comes back as it is.
    """
    if plain := _PLAIN_ADDRESS.fullmatch(url):
        return plain[1]
    if not is_url(url):
        return url
    try:
        parts = urlsplit(canonicalize_url(url, keep_fragments=True))
    except ValueError:
        return url
    host = parts.netloc.removeprefix("www.").removesuffix(_DEFAULT_PORTS[parts.scheme])
    values = [value for value in parts.query.split("&") if not _TRACKING.fullmatch(value.partition("=")[0])]
    address = host + parts.path
    if query := "&".join(values):
        address += f"?{query}"
    # In a single-page site, the fragment is the page's own address rather than an anchor in it.
    if parts.fragment.startswith(("/", "!")):
        address += f"#{parts.fragment}"
    return address
