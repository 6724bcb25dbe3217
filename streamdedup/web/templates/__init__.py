"""The pages of the console and the reports, with their style, script and Chinese wording."""
