"""Faker's names and streets, and which of its locales some texts are in."""

import importlib
import math
import pkgutil
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

lazy from faker import Factory
lazy from faker.decode import unidecode

DEFAULT_LOCALE = "en_US"
SEXES = ("male", "female")
_FEWEST_WORDS = 10  # of a list that is more than a placeholder
_NAMES_IN_USE = 50_000  # against which a match in a list is weighed
_MARGIN = 12  # nats, by which a locale must beat the default
_ONE_WORD = re.compile(r"[^\s\x00-@\[-`{-~]+")  # `isalpha` refuses the vowel signs of Indic scripts
_ADDRESSES_COMPARED = 150


class Lexicon(NamedTuple):
    """The names of one sex in one locale."""

    given: list[str]
    middle: list[str]
    family: list[str]


def _locales(provider: str) -> list[str]:
    package = importlib.import_module(f"faker.providers.{provider}")
    return sorted(module.name for module in pkgutil.iter_modules(package.__path__) if "_" in module.name)


def _provider(kind: str, locale: str) -> Any:
    return importlib.import_module(f"faker.providers.{kind}.{locale}").Provider


def _words(provider: Any, *attributes: str) -> list[str]:
    """Give the single words of the first of these lists that the locale fills."""
    for attribute in attributes:
        found = getattr(provider, attribute, ())
        words = sorted({word for word in found if _ONE_WORD.fullmatch(word)}) if isinstance(found, Iterable) else []
        if len(words) >= _FEWEST_WORDS:
            return words
    return []


@cache
def lexicon(locale: str, sex: str) -> Lexicon:
    names = _provider("person", locale)
    given = _words(names, f"first_names_{sex}", "first_names")
    family = _words(names, f"last_names_{sex}", "last_names", "unisex_last_names")
    return Lexicon(given, _words(names, f"middle_names_{sex}") or given, family)


@cache
def known_names(locale: str, role: str) -> frozenset[str]:
    return frozenset(word.lower() for sex in SEXES for word in getattr(lexicon(locale, sex), role))


@cache
def _japanese() -> dict[str, str]:
    names = _provider("person", "ja_JP")
    return {name: latin for name, _, latin in (*names.first_name_pairs, *names.last_name_pairs)}


def in_ascii(name: str, locale: str = DEFAULT_LOCALE) -> str:
    """Spell a name as an e-mail address would. Japanese reads its characters otherwise than Chinese does."""
    return re.sub("[^a-z]", "", unidecode(_japanese().get(name, name) if locale == "ja_JP" else name).lower())


def script_of(texts: Iterable[str]) -> str:
    """Give the script of most letters, such as LATIN or CJK."""
    scripts: Counter[str] = Counter()
    for letter, count in Counter(filter(str.isalpha, "".join(texts))).items():
        scripts[re.sub("HIRAGANA|KATAKANA", "CJK", unicodedata.name(letter, "LATIN").split()[0])] += count
    return max(scripts, key=scripts.__getitem__, default="LATIN")


def _likeliest(scores: dict[str, float]) -> str:
    margins = {locale: score + _MARGIN * (locale == DEFAULT_LOCALE) for locale, score in scores.items()}
    return max(margins, key=margins.__getitem__, default=DEFAULT_LOCALE)


def name_locale(words: Sequence[str]) -> str:
    """Give the locale, in the same script, under which these parts of names are likeliest."""
    script, counts, scores = script_of(words), Counter(word.lower() for word in words), {}
    for locale in _locales("person") if words else ():
        if all(all(lexicon(locale, sex)) for sex in SEXES) and script_of(lexicon(locale, "male").family[:20]) == script:
            known = known_names(locale, "given") | known_names(locale, "family")
            # A long list holds more of any names, so each match in it says less.
            scores[locale] = sum(counts[word] for word in known & counts.keys()) * math.log(_NAMES_IN_USE / len(known))
    return _likeliest(scores)


@cache
def street_types() -> frozenset[str]:
    return frozenset(word.lower() for word in _provider("address", DEFAULT_LOCALE).street_suffixes)


def made_up(locale: str, what: str, count: int, seed: int = 0) -> list[str]:
    """Call one of Faker's methods for addresses, or give nothing if the locale cannot."""
    generator = Factory.create(locale, ["faker.providers.person", "faker.providers.address"])
    generator.seed_instance(seed)
    try:
        return [getattr(generator, what)().strip() for _ in range(count)]
    except AttributeError:
        return []


def _fragments(text: str) -> set[str]:
    plain, size = re.sub(r"\d+", "0", f" {text.lower()} "), 4 if script_of([text]) == "LATIN" else 2
    return {plain[start : start + size] for start in range(len(plain) - size + 1)}


@cache
def _address_fragments(locale: str) -> tuple[str, Counter[str]]:
    texts = made_up(locale, "address", _ADDRESSES_COMPARED)
    return script_of(texts), Counter(fragment for text in texts for fragment in _fragments(text))


def address_locale(texts: Sequence[str]) -> str:
    """Give the locale, in the same script, whose addresses share most fragments with these."""
    script, counts, scores = script_of(texts), Counter(part for text in texts for part in _fragments(text)), {}
    for locale in _locales("address"):
        own_script, known = _address_fragments(locale)
        if known and own_script == script:
            scores[locale] = sum(counts[part] * math.log1p(known[part]) for part in known.keys() & counts.keys())
    return _likeliest(scores)
