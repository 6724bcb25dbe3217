"""The former names of what is now in `reading` and `base`."""

from streamdedup.feeds.files.base import RecordBatch as Batch
from streamdedup.feeds.files.reading import InputFiles as Files
from streamdedup.feeds.files.reading import read_batches

__all__ = ["Batch", "Files", "read_batches"]
