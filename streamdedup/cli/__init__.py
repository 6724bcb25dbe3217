"""Settings, and one small module a command."""
