"""`evaluate`: how the matching does on a user's own labelled pairs."""
