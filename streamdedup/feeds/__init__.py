"""Turns bytes or files into documents: formats, field paths, charsets, HTML."""
