"""The old name of `stalls`."""

from streamdedup.kafka.stalls import StallDetector

Watchdog = StallDetector
