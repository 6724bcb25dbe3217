"""The decision log, which holds every verdict of the window, and the corrections that people make to verdicts."""
