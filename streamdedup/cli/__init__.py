"""The command line. Each command has a small module; `app` gathers them, and `options` reads their settings."""
