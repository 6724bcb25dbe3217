"""The command line. Each command is a function; `app` gathers them, and `options` reads their settings."""
