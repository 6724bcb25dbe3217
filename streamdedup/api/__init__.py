"""Questions to the live index over HTTP."""
