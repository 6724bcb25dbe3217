"""Makes up hard pairs by editing real documents. They are for fitting, never for scoring.

Labelled streams hold few pairs that differ in exactly one fact, or in noise alone, yet those are the pairs that users
try first. Each edit here makes one such difference, in whatever language its document is in.
"""

import random
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from streamdedup import Document
from streamdedup.text.phrases import listed_phrases
from training.glossary import read_lines

_HAN = re.compile(r"[\u4e00-\u9fff]")
_WORD = re.compile(r"(?<![\w/.@#$'’])[^\W\d_\u4e00-\u9fff]{4,}(?![\w/'’])")
_HAN_WORD = re.compile(r"[\u4e00-\u9fff]{2}")
_FIGURE = re.compile(r"(?<![\da-zA-Z/:.,])\d+(?![\da-zA-Z/:])")
_SENTENCE = re.compile(r".+?(?:[。！？]|[.!?]\s+|\n|$)", re.DOTALL)
_ENDING = re.compile(r"\s[-|]\s.*$|https?://\S+")
_DAYS = ("Monday", "Friday", "March 4", "June 19", "12月3日", "5月21日", "10:30", "18:45")
_OUTLETS = ("Upland Post", "Tarn Daily News", "tarnwire.com", "The Moss Gazette", "柳溪网", "松岗晚报")
_FURNITURE, _STATEMENTS = (
    {han: [line for line in lines if bool(_HAN.search(line)) == han] for han in (False, True)} for lines in read_lines()
)
_LISTED = {use: [phrase for phrase, name, _ in listed_phrases() if name == use] for use in ("turn", "up", "down")}

Pair = tuple[Document, Document]


class Editor:
    """Each edit returns an earlier and a later document, or raises `IndexError` if it does not apply to this one."""

    def __init__(self, documents: list[Document], seed: int) -> None:
        self._documents, self._rng = documents, random.Random(seed)

    def pairs(self, edit: Callable[["Editor", Document], Pair], count: int) -> Iterator[Pair]:
        """Yields up to `count` pairs made by `edit`. Many get noise too, so that noise tells nothing."""
        for _ in range(count):
            try:
                earlier, later = edit(self, self._any())
            except IndexError:
                continue
            yield earlier, self._dressed(later) if self._rng.random() < 0.4 else later

    # Raw material.

    def _any(self) -> Document:
        document = self._rng.choice(self._documents)
        if not document.text:
            return replace(document, title="", text=_ENDING.sub("", document.title))
        if not document.title or len(document.text) < 200:
            return replace(document, text=_ENDING.sub("", document.text))
        # Short articles are the harder ones, and some feeds have no titles.
        text = "".join(_sentences(document.text)[: self._rng.choice([2, 3, 4, 6, 10, 30])])
        return replace(document, text=text, title=document.title if self._rng.random() < 0.75 else "")

    def _words(self, text: str, names: bool | None = None) -> list[re.Match[str]]:
        if len(_HAN.findall(text)) > len(text) // 3:
            return list(_HAN_WORD.finditer(text))
        return [word for word in _WORD.finditer(text) if names is None or word[0][0].isupper() == names]

    def _other_word(self, like: str) -> str:
        other = self._any()
        word = self._rng.choice(self._words(other.text))[0]
        if like.isupper():
            return word.upper()
        return word.capitalize() if like[0].isupper() else word.lower()

    def _listed(self, use: str, text: str) -> str:
        is_han = bool(_HAN.search(text))
        word = self._rng.choice([word for word in _LISTED[use] if bool(_HAN.search(word)) == is_han])
        return word.upper() if text.isupper() else word

    def _other_figure(self, figure: str) -> str:
        return str(int(figure[:9]) + self._rng.choice([1, 2, 3, 7, 15, 120]))

    def _passage(self, sentences: int) -> str:
        return "".join(_sentences(self._rng.choice(self._documents).text)[1 : 1 + sentences]).strip() + " "

    def _in_place(self, text: str, first: str, second: str) -> tuple[str, str]:
        """Returns `text` with one phrase, and with another, before the same word or at the end."""
        at = self._rng.choice([word.start() for word in self._words(text)] + [len(text)] * 2)
        return f"{text[:at]} {first} {text[at:]}", f"{text[:at]} {second} {text[at:]}"

    def _dressed(self, document: Document) -> Document:
        outlet, text = self._rng.choice(_OUTLETS), document.text
        if len(text) < 200 and not document.title:
            forms = ["{text} - {outlet}", "{text} | {outlet}", "RT @tarn: {text} https://t.example/x1", "{text} #news"]
        else:
            forms = [
                "{outlet} {name}: {text}",
                "{text}\n{name} {other}, {outlet}",
                "{name} {other}\n{text}\n© {outlet}",
            ]
        names = {"name": self._other_name(), "other": self._other_name()}
        return replace(document, text=self._rng.choice(forms).format(text=text, outlet=outlet, **names))

    def _other_name(self) -> str:
        words = self._words(self._any().text)
        return self._rng.choice(words)[0].capitalize() if words else "Tarn"

    # Copies.

    def dress(self, document: Document) -> Pair:
        return self._dressed(document) if self._rng.random() < 0.6 else document, self._dressed(document)

    def furnish(self, document: Document) -> Pair:
        """Adds a publisher's own lines at an end, or puts them in place of another publisher's."""

        def furnished() -> Document:
            pool = _FURNITURE[bool(_HAN.search(document.text))]
            lines = self._rng.choice(" \n").join(self._rng.sample(pool, self._rng.choice([1, 1, 2, 3, 6])))
            shape = self._rng.choice(["{text}\n{lines}", "{text}\n{lines}", "{text} {lines}", "{lines}\n{text}"])
            return replace(document, text=shape.format(text=document.text, lines=lines))

        return furnished() if self._rng.random() < 0.3 else document, furnished()

    def mistype(self, document: Document) -> Pair:
        word = self._rng.choice([word for word in self._words(document.text, names=False) if len(word[0]) >= 6])
        at = self._rng.randrange(word.start() + 2, word.end() - 2)
        text = document.text
        typo = self._rng.choice([text[at] * 2 + text[at + 1], text[at + 1], text[at + 1] + text[at]])
        return _with(document, text[:at] + typo + text[at + 2 :], text)

    def inflect(self, document: Document) -> Pair:
        """Gives up to three words another ending."""
        text = document.text
        for _ in range(self._rng.randint(1, 3)):
            word = self._rng.choice([word for word in self._words(text) if word[0].isascii()])
            changed = word[0][:-1] if word[0][-1] in "sS" else word[0] + ("S" if word[0].isupper() else "s")
            text = text[: word.start()] + changed + text[word.end() :]
        return _with(document, document.text, text)

    def mistype_character(self, document: Document) -> Pair:
        at = self._rng.choice(list(_HAN.finditer(document.text))[30:]).start()
        return _with(document, document.text[:at] + self._other_word("x")[0] + document.text[at + 1 :], document.text)

    def tease(self, document: Document) -> Pair:
        text = document.text
        cut = self._rng.choice(range(len(text) // 6 + 20, len(text) * 3 // 4)[:250])
        tail = self._rng.choice(["…", "...", " […]", "… Read more", f"… {self._other_name()}", "… [+812 chars]"])
        return _with(document, text, text[:cut] + tail)

    def excerpt(self, document: Document) -> Pair:
        sentences = _sentences(document.text)
        return _with(document, document.text, "".join(sentences[: self._rng.choice(range(1, len(sentences)))]))

    def shuffle(self, document: Document) -> Pair:
        sentences = _sentences(document.text)
        cut = self._rng.choice(range(1, len(sentences) - 1))
        return _with(document, document.text, " ".join(sentences[cut:] + sentences[:cut]))

    def clutter(self, document: Document) -> Pair:
        """Adds advertisements, captions or links to other stories, of up to a sixth of the text in all."""
        sentences = _sentences(document.text)
        self._rng.choice(sentences[3:])  # A shorter text has no room for them.
        pieces = self._rng.randint(1, 4)
        length = int(len(document.text) * self._rng.uniform(0.02, 0.19)) // pieces
        for _ in range(pieces):
            place = self._rng.choice([0, len(sentences), len(sentences), self._rng.randrange(len(sentences))])
            sentences.insert(place, self._passage(8)[:length])
        earlier = replace(document, title=self._rng.choice([document.title, ""]))
        return earlier, replace(document, text=" ".join(sentences))

    def repeat_title(self, document: Document) -> Pair:
        return document, replace(document, text=f"{document.title}\n{document.text}")

    # Other news.

    def swap_figure(self, document: Document) -> Pair:
        figure = self._rng.choice(list(_FIGURE.finditer(document.text[len(document.text) // 8 :])))
        at = len(document.text) // 8
        text = document.text[: at + figure.start()] + self._other_figure(figure[0]) + document.text[at + figure.end() :]
        return _with(document, document.text, text)

    def swap_all_figures(self, document: Document) -> Pair:
        text = _FIGURE.sub(lambda figure: self._other_figure(figure[0]), document.text)
        self._rng.choice(_FIGURE.findall(text)[1:])  # It takes two figures or more.
        return _with(document, document.text, text)

    def swap_word(self, document: Document) -> Pair:
        word = self._rng.choice(self._words(document.text))[0]
        return _with(document, document.text, document.text.replace(word, self._other_word(word)))

    def swap_subject(self, document: Document) -> Pair:
        """Swaps a name wherever it stands, in the title too."""
        names = [word[0] for word in self._words(document.text[:300], names=True)]
        name = self._rng.choice([name for name in names if name in document.title or document.text.count(name) > 1])
        other = self._other_word(name)
        return document, replace(
            document, title=document.title.replace(name, other), text=document.text.replace(name, other)
        )

    def swap_label(self, document: Document) -> Pair:
        number = self._rng.randrange(1, 9000)
        shape = self._rng.choice(["TX-2030-{}", "v1.{}.2", "#{}", "({})", "K{}", "{}"])
        labels = self._rng.choice([(shape.format(number), shape.format(number + 1))] * 3 + [("B", "C"), ("✅", "❌")])
        if document.title and self._rng.random() < 0.4:
            first, second = self._in_place(document.title, *labels)
            return replace(document, title=first), replace(document, title=second)
        if self._rng.random() < 0.4:
            return _with(document, *(f"{document.text} TX-2030-{each}" for each in (number, number + 7)))
        return _with(document, *self._in_place(document.text, *labels))

    def trade_figures(self, document: Document) -> Pair:
        first, second = self._rng.sample(range(10), 2)
        shape = self._rng.choice(["{}-{}", "{}:{}", "{} / {}"])
        return _with(document, *self._in_place(document.text, shape.format(first, second), shape.format(second, first)))

    def swap_date(self, document: Document) -> Pair:
        first = 2 * self._rng.randrange(len(_DAYS) // 2)
        return _with(document, *self._in_place(document.text, _DAYS[first], _DAYS[first + 1]))

    def swap_brackets(self, document: Document) -> Pair:
        shape = self._rng.choice(["[{}] {}", "{1} ({0})", "{}: {}"])
        return _with(document, *(shape.format(self._other_name(), document.text) for _ in range(2)))

    def swap_ending(self, document: Document) -> Pair:
        """After only a few words, what follows a dash is the subject and not the publisher."""
        words = self._words(document.text)
        opening = document.text[: words[self._rng.randint(2, 4)].start()].strip()
        return _with(document, *(f"{opening} - {self._other_name()}" for _ in range(2)))

    def reverse(self, document: Document) -> Pair:
        return _with(
            document,
            *self._in_place(document.text, self._listed("up", document.text), self._listed("down", document.text)),
        )

    def turn(self, document: Document) -> Pair:
        texts = list(self._in_place(document.text, "", self._listed("turn", document.text)))
        self._rng.shuffle(texts)
        return _with(document, *texts)

    def lengthen_name(self, document: Document) -> Pair:
        self._rng.choice(self._words(document.text, names=False)[1:])  # Capitals must be the exception.
        name = self._rng.choice([word for word in self._words(document.text, names=True) if word[0].istitle()])
        at = self._rng.choice([name.start(), name.end()])
        return _with(document, document.text, f"{document.text[:at]} {self._other_name()} {document.text[at:]}")

    def trade_places(self, document: Document) -> Pair:
        words, text = self._words(document.text), document.text
        index = self._rng.choice(range(len(words) - 2))
        first, second = words[index], self._rng.choice(words[index + 2 : index + 5])
        middle = text[first.end() : second.start()]
        return _with(document, text, text[: first.start()] + second[0] + middle + first[0] + text[second.end() :])

    def list_other_tickers(self, document: Document) -> Pair:
        """An automatic post ends its sentence with a list, which is all its news."""
        self._rng.choice(self._words(document.text, names=True))
        tickers = ["$" + "".join(self._rng.choices("BCDFGKLMNPRSTVX", k=3)) for _ in range(9)]
        common = self._rng.randint(0, 2)
        first = tickers[: common + self._rng.randint(0 if common else 1, 3)]
        second = tickers[:common] + tickers[-self._rng.randint(1, 4) :]
        opening = document.text[: self._rng.randint(30, 70)]
        return _with(
            document,
            f"{opening} {' '.join(first)} https://t.example/a1",
            f"{opening} {' '.join(second)} https://t.example/b2",
        )

    def relink(self, document: Document) -> Pair:
        return _with(document, f"{document.text} https://t.example/a1", f"{document.text} https://t.example/b2")

    def wrong_body(self, document: Document) -> Pair:
        """A crawler took a sidebar or a paywall for the body of two stories, whose titles may be close."""
        title = self._any().title
        word = self._rng.choice(self._words(title))[0]
        other = self._rng.choice([self._any().title or word, title.replace(word, self._other_word(word))])
        passages = [self._passage(10) for _ in range(self._rng.choice([0, 0, 3, 8]))]
        earlier = replace(document, title=title, text=" ".join([document.text, *passages]))
        if passages and self._rng.random() < 0.5:  # The sidebar has moved on a little.
            passages[self._rng.randrange(len(passages))] = self._passage(10)
        return earlier, replace(document, title=other, text=" ".join([document.text, *passages]))

    def boilerplate(self, document: Document) -> Pair:
        header, footer = self._rng.choice([(0, 5), (3, 3), (5, 0), (0, 10), (4, 8)])
        header_text, footer_text = self._passage(header), self._passage(footer)
        stories = [document, self._any()]
        title = "" if self._rng.random() < 0.6 else None
        first, second = (
            replace(
                each,
                title=each.title if title is None else title,
                text=header_text + "".join(_sentences(each.text)[: self._rng.randint(1, 3)]) + " " + footer_text,
            )
            for each in stories
        )
        return first, second

    # Updates.

    def extend(self, document: Document) -> Pair:
        """The earlier text lacks a fifth of the later one, or more."""
        sentences = _sentences(document.text)
        openings = ["".join(sentences[:count]) for count in range(1, len(sentences))]
        openings = [opening for opening in openings if len(opening) <= 0.81 * len(document.text)]
        return _with(document, self._rng.choice(openings + openings[-1:] * len(openings)), document.text)

    def add_statement(self, document: Document) -> Pair:
        """Adds a short line of news, where furniture might stand."""
        line = self._rng.choice(_STATEMENTS[bool(_HAN.search(document.text))])
        shape = self._rng.choice(["{text}\n{line}", "{line}\n{text}", "{line} {text}"])
        return _with(document, document.text, shape.format(text=document.text, line=line))

    def follow_up(self, document: Document) -> Pair:
        figure = self._rng.randrange(2, 500)
        return _with(
            document,
            document.text,
            f"{document.text} {self._other_word(document.text)} {figure} {self._other_word(document.text)}",
        )


def _sentences(text: str) -> list[str]:
    return _SENTENCE.findall(text[:8000])


def _with(document: Document, earlier: str, later: str) -> Pair:
    return replace(document, text=earlier), replace(document, text=later)


BRIEF_EDITS = {
    **dict.fromkeys(
        [Editor.dress, Editor.furnish, Editor.inflect, Editor.mistype, Editor.tease, Editor.relink], "copy"
    ),
    **dict.fromkeys([Editor.swap_figure, Editor.swap_word, Editor.swap_label, Editor.swap_date], "distinct"),
    **dict.fromkeys([Editor.swap_brackets, Editor.swap_ending, Editor.reverse, Editor.trade_places], "distinct"),
    **dict.fromkeys([Editor.lengthen_name, Editor.list_other_tickers, Editor.trade_figures], "distinct"),
    **dict.fromkeys([Editor.turn, Editor.follow_up, Editor.add_statement], "update"),
}
ARTICLE_EDITS = {
    **dict.fromkeys([Editor.dress, Editor.mistype, Editor.mistype_character, Editor.tease, Editor.excerpt], "copy"),
    **dict.fromkeys([Editor.furnish, Editor.shuffle, Editor.clutter, Editor.repeat_title], "copy"),
    **dict.fromkeys([Editor.swap_all_figures, Editor.swap_subject, Editor.swap_label], "distinct"),
    **dict.fromkeys([Editor.wrong_body, Editor.boilerplate], "distinct"),
    **dict.fromkeys([Editor.swap_figure, Editor.reverse, Editor.extend], "update"),
}
