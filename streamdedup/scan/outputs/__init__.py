"""Where a scan's results go: a module for each kind of output."""
