"""Writes streamdedup/text/calendar_words.json from the Unicode CLDR, by way of Babel.

    python -m training.calendar_words

The lists are shipped, so that fingerprints do not depend on the Babel installed. In a phrase, 0 stands for any figure.
"""

import json
from datetime import timedelta

from babel import Locale
from babel.dates import format_timedelta

from streamdedup.text.phrases import CALENDAR_PATH

_LANGUAGES = (
    "ar bg bn ca cs da de el en es fa fi fr he hi hr hu id it ja ko ms nb nl pl pt ro ru sk sr sv ta th tr uk ur vi "
    "zh zh_Hant"
)
_COUNTS = (1, 2, 3, 5, 11, 21)  # Enough to meet each plural form.
_SHORTEST_NAME = 4  # Shorter names of months and days are too often ordinary words of another language.


def relative_times(locale: Locale) -> set[str]:
    """Returns the language's ways to say "0 minutes ago", from seconds to weeks."""
    phrases = set()
    for unit in ("second", "minute", "hour", "day", "week"):
        for count in _COUNTS:
            ago = -timedelta(**{f"{unit}s": count})
            for width in ("long", "short", "narrow"):
                phrase = format_timedelta(ago, unit, 1000, add_direction=True, format=width, locale=locale)
                if str(count) in phrase and not phrase.startswith(("-", "−")):
                    phrases.add(phrase.replace(str(count), "0"))
    return phrases


def months_and_days(locale: Locale) -> set[str]:
    tables = [names[use]["wide"] for names in (locale.months, locale.days) for use in ("format", "stand-alone")]
    names = {name.lower() for table in tables for name in table.values()}
    return {name for name in names if len(name) >= _SHORTEST_NAME or not name.isascii()}


def main() -> None:
    locales = [Locale.parse(language) for language in _LANGUAGES.split()]
    lists = {
        "source": "Unicode CLDR, (c) Unicode, Inc., under the Unicode License v3",
        "noise": sorted(set().union(*map(relative_times, locales))),
        "date": sorted(set().union(*map(months_and_days, locales))),
    }
    CALENDAR_PATH.write_text(json.dumps(lists, ensure_ascii=False, indent=0) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
