"""One HTML worker for all the tests that do not harm it, since starting one takes longer than they do."""

from streamdedup.feeds.html.pool import PagePool

POOL = PagePool(size=1)
