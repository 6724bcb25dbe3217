"""What a unit is used for in its text, as far as that tells noise from fact. Code tests ranges of these numbers."""

PLAIN = 0
NEGATION = 1
TURN = 2  # Added to a headline, it makes other news: lifted, Pro, South.
UP = 3  # Words of opposite directions: rise, buy and win, against fall, sell and lose.
DOWN = 4
SIGN = 5  # A pictograph that states something, such as a rising chart or a flag.
CORRECTION = 6
DATE = 7
CLOCK = 8
LABEL = 9  # A letter or figure that names a thing: gate A, CVE-2031-10442.
PADDED = 10  # A decimal that ends in 0 and is no amount, so perhaps a version: 3.10.
BELOW = 11  # A figure after <, or a grade before a minus.
ABOVE = 12  # A figure after >, or a grade before a plus.
HANDLE = 13  # An account or a ticker that the sentence is about.
TAG = 14  # A ticker that only files a post, a topic between hash marks, or a bracketed emoticon.
TAIL = 15  # A short ending after a dash or a bar, which may name the publisher.
CREDIT = 16  # An ending or an opening that does name the publisher.
NAME = 17  # A listed name, in a script that has no capitals.
LAST_SETTLED = NAME

# These last only while a text is being read. vocabulary.toml explains those that come from it.
NOISE = 18
LINK = 19
MENTION = 20
HASHTAG = 21
CASHTAG = 22
COUNTER = 23
TALLY = 24
FILLER = 25
STAMP = 26
TIME_PART = 27
DATELINE = 28
REPOST = 29
OUTLET = 30
MEASURE = 31
