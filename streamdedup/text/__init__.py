"""Folds text, and cuts it into units, words and passages.

A *unit* is a word, a figure or a Chinese character, and its *kind* says which. Its *role* comes from the frozen
lexicon, and its *use* from where it stands. A *passage* is a sentence, a line, or a headline's suffix.
"""
