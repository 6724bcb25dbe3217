"""Folds text, and cuts it into units, words and sentences.

A *unit* is a word, a figure or a Chinese character, and its *kind* says which. Its *role* comes from the frozen
lexicon, and its *use* from where it stands. Its *shape* is the little that is kept of its spelling. The hybrid
method stores a unit as a *code*, and reads that back for judging as a *token*, which has a *category*.
"""
