"""What both ports and the reports share: the HTTP server, the templates and their wording."""
