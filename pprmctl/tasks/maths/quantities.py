"""Exact numbers and their units, read from normalised answers without sympy."""

import re
from dataclasses import dataclass
from fractions import Fraction

from pprmctl.tasks.numerals import INTEGER, NUMBER, plain_number

SCALES = {"dozen": 12, "hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
NUMBER_WORDS = {word: value for value, word in enumerate(_SMALL_NUMBERS.split())}

# Each entry is a unit's own name and then its other spellings. A plural "s" is implied.
_MEASURES = (
    "mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kilometer kilometre, in inch inches, "
    "ft foot feet, yd yard, mi mile, mg milligram, g gram, kg kilogram, lb pound, oz ounce, ton tonne, "
    "ml milliliter millilitre, l liter litre, gal gallon, s sec second, min minute, h hr hour, day, week, month, "
    "yr year, dollar usd, cent, euro, yen, deg degree, rad radian, mph, kph, "
    "microm micrometer micrometre micron, ohm, angstrom"
)
_CANONICAL = {spelling: entry.split()[0] for entry in _MEASURES.split(",") for spelling in entry.split()}
_CANONICAL |= {spelling + "s": name for spelling, name in _CANONICAL.items() if len(spelling) > 1}
# The spellings that cannot be taken for a variable or a preposition.
MEASURE_WORDS = frozenset(spelling for spelling in _CANONICAL if len(spelling) > 1 and spelling != "in")
_ABBREVIATIONS = {"mph": "mi/h", "kph": "km/h"}
_CURRENCIES = {"¤": "dollar", "€": "euro", "£": "lb", "¥": "yen"}
_POWERS = {"square": "^2", "sq": "^2", "cubic": "^3"}
# Words that change, hedge or qualify a value, and so cannot be dropped as a unit can.
_NOT_UNITS = re.compile(
    r"\b(?:or|and|to|not|no|if|for|when|where|unless|except|than|least|most|wrong|incorrect"
    r"|plus|minus|over|divided|negative|squared|cubed|root|factorial|repeating|recurring|mod|base|half|halves"
    r"|(?:third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|hundredth|thousandth"
    r"|dozen|hundred|thousand|million|billion)s?)\b"
)

_UNIT_PART = r"(?:\\text\{(?:[^{}]|\{-?\d\})*\}|\^\\circ|(?<![\\A-Za-z])[A-Za-z]++\.?)(?: ?\^\{-?\d\})?"
_UNIT = re.compile(rf"(?<=[\d}})\]i%]) ?{_UNIT_PART}(?: ?(?:/|\\cdot)? ?{_UNIT_PART})*+$")
# After a plain number these are units. Anywhere else they may be variables.
_UNIT_SIGNS = {
    r"\\mu ?(?:\\text\{([A-Za-z]{1,3})\}|([mgsFCAVT])$)": r"\\text{micro\1\2}",
    r"(?:M|\\text\{M\})_\{?\\odot ?\}?": r"\\text{solar masses}",
    r"(?:([LR])|\\text\{([LR])\})_\{?\\odot ?\}?": r"\\text{solar\1\2}",
    r"(?:([MR])|\\text\{([MR])\})_\{?\\oplus ?\}?": r"\\text{earth\1\2}",
    r"(?:([kM])|\\text\{([kM])\})? ?\\Omega": r"\\text{\1\2ohm}",
    r"\\text\{\\AA\}|\\AA": r"\\text{angstrom}",
}
_PLAIN_NUMBER = re.compile(r"-?[\d.,]+(?: ?\\(?:times|cdot) ?10\^\{-?\d+\})? ?|\\frac\{\d+\}\{\d+\} ?")
_CHINESE_UNIT = re.compile(
    r"(?<=[\d}i]) ?\(?(千(?![米克瓦卡])|[百万亿])?([\u4e00-\u9fff/]{0,6})\)?(?<=[\u4e00-\u9fff)])$"
)
_CHINESE_SCALES = {None: 1, "百": 10**2, "千": 10**3, "万": 10**4, "亿": 10**8}
_CHINESE_SPELLINGS = (
    "毫米 mm, 厘米 cm, 米 m, 千米 km, 公里 km, 克 g, 千克 kg, 公斤 kg, 秒 s, 分钟 min, 小时 h, 天 day, 度 deg, 升 l, "
    "平方厘米 cm^2, 平方米 m^2"
)
_CHINESE_MEASURES = dict(entry.split() for entry in _CHINESE_SPELLINGS.split(","))
# As `_NOT_UNITS`: or, and, to, not, above, below, about, half, power, root, and numerals.
_NOT_CHINESE_UNITS = re.compile("[或和与到至不非半多百万亿一二两三四五六七八九十]|以[上下内]|左右|次方|根号|的|分之")
_ORDINAL = re.compile(r"^(\d+)(?:\^\{)?(?:\\text\{)?(?:(?<=1)st|(?<=2)nd|(?<=3)rd|th)\}*(?= |$|\\text)")
_SCALED = re.compile(rf"({NUMBER}) ?(?:\\text\{{ ?)?({'|'.join(SCALES)})s?(?: (?!or |and )[a-z]+){{0,2}}\}}?$")
_ANGLE_IN_FUNCTION = re.compile(r"\\(?:sin|cos|tan|cot|sec|csc).*\\circ$")
_DECIMAL = rf"{NUMBER}|{INTEGER}\."
_SCIENTIFIC = re.compile(rf"({_DECIMAL})(?:[eE]([-+]?\d{{1,3}})|(?:\\times|\\cdot|\*|x)10\^\{{([-+]?\d{{1,3}})\}})?")
_REPEATING = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar|dot)\{?(\d+)\}?")
_FRACTION = re.compile(
    rf"(\d*)\\frac\{{(-?(?:{_DECIMAL}))\}}\{{(-?(?:{_DECIMAL}))\}}|()({_DECIMAL})/(-?(?:{_DECIMAL}))"
)


@dataclass(frozen=True)
class Quantity:
    """An answer split into its value (still LaTeX), unit, percent sign and `scale` (from a word like "million")."""

    value: str
    unit: frozenset[str] = frozenset()
    scale: int = 1
    percent: bool = False


def _unit_names(words: str) -> frozenset[str]:
    words = re.sub(r"\b(square|sq|cubic)\.? ([a-z]+)", lambda match: match[2] + _POWERS[match[1]], words)
    words = re.sub(r"[a-z]+", lambda match: _CANONICAL.get(match[0], match[0]), words.replace(" per ", "/"))
    words = re.sub(r"[a-z]+", lambda match: _ABBREVIATIONS.get(match[0], match[0]), words)
    words = re.sub(r" ?([/^]) ?", r"\1", words.replace(".", ""))
    return frozenset(word.removesuffix("s") if len(word) > 3 else word for word in words.split())


def _reads_as_unit(suffix: str, *, letters_are_units: bool) -> bool:
    """`5 cm` and `5 apples` have units; `5m` and `5xy` are products."""
    first = re.match(r" ?([A-Za-z]+)(\.m\b)?", suffix)
    if first is None or first[2]:
        return True
    word = first[1].lower()
    if word in MEASURE_WORDS or word in ("am", "pm"):
        return True
    spaced = suffix.startswith(" ")
    return spaced and (
        bool(re.fullmatch(r"(?=.*[aeiou])[a-z]{4,}", word)) or (letters_are_units and word in _CANONICAL)
    )


def _with_units_in_words(text: str) -> str:
    if number := _PLAIN_NUMBER.match(text):
        for sign, words in _UNIT_SIGNS.items():
            if unit := re.compile(sign).match(text, number.end()):
                return number.group() + unit.expand(words) + text[unit.end() :]
    return text


def read_quantity(text: str, *, letters_are_units: bool = False) -> Quantity:
    """Splits the currency, unit, scale and percent sign off a value. `letters_are_units` lets `5 m` mean metres."""
    if (chinese := _CHINESE_UNIT.search(text)) and any(chinese.groups()) and not _NOT_CHINESE_UNITS.search(chinese[2]):
        unit = frozenset(filter(None, [_CHINESE_MEASURES.get(chinese[2], chinese[2])]))
        return Quantity(text[: chinese.start()], unit, _CHINESE_SCALES[chinese[1]])
    text = _with_units_in_words(_ORDINAL.sub(r"\1", text))
    words = " ".join(name for sign, name in _CURRENCIES.items() if sign in text)
    text = re.sub("[¤€£¥]", "", text).strip()
    text = re.sub(r"\b([ap])\.m\.?", r"\1m", text, flags=re.IGNORECASE)
    scale = 1
    suffix = None if _ANGLE_IN_FUNCTION.search(text) else _UNIT.search(text)
    if suffix and _reads_as_unit(suffix.group(), letters_are_units=letters_are_units):
        spelt = re.sub(r"\\text|\\cdot|[{}]", " ", suffix.group().replace(r"^\circ", " deg ")).lower().split()
        factor = SCALES[spelt.pop(0)] if spelt and spelt[0] in SCALES else 1
        if not _NOT_UNITS.search(" ".join(spelt)):
            text, scale, words = text[: suffix.start()].strip(), factor, " ".join([*spelt, words])
    percent = re.search(r" ?(?:\\%|\\text\{\\%\})$", text)
    return Quantity(text[: percent.start()] if percent else text, _unit_names(words), scale, bool(percent))


def in_the_asked_scale(answer: str, problem: str) -> str:
    """Returns "7" for "7 dozen" if the problem asks how many dozens, and any other answer as it is."""
    scaled = _SCALED.match(answer)
    return scaled[1] if scaled and re.search(rf"\b(?:[Hh]ow many|[Ii]n) {scaled[2]}s?\b", problem) else answer


def _decimal(text: str) -> Fraction:
    return Fraction(plain_number(text))


def exact_value(text: str) -> Fraction | None:
    """Parses an integer, decimal, fraction, mixed number or scientific notation exactly; returns None otherwise."""
    text = re.sub(r"(?<![\d,]) | (?![\d])", "", text)
    sign = -1 if text.startswith("-") else 1
    text = text[1:] if text.startswith(("-", "+")) else text
    if not text.isascii():
        return None
    if match := _SCIENTIFIC.fullmatch(text):
        return sign * _decimal(match[1]) * Fraction(10) ** int(match[2] or match[3] or 0)
    if match := _REPEATING.fullmatch(text):
        whole, fixed, repeated = match.groups()
        tail = Fraction(int(repeated), (10 ** len(repeated) - 1) * 10 ** len(fixed))
        return sign * (_decimal(f"0{whole}.{fixed}") + tail)
    if match := _FRACTION.fullmatch(text):
        whole, numerator, denominator = (group for group in match.groups() if group is not None)
        if _decimal(denominator):
            return sign * (int(whole or 0) + _decimal(numerator) / _decimal(denominator))
    return None


def is_float_noise(text: str, value: Fraction, other: Fraction) -> bool:
    """Returns whether `text`, worth `value`, is `other` printed as a float: 10+ digits, off only in the last."""
    decimal = re.fullmatch(r"-?(\d*)\.(\d*[1-9])", text)
    if decimal is None or len((decimal[1] + decimal[2]).lstrip("0")) < 10 or len(decimal[2]) < 6:
        return False
    return abs(value - other) <= max(Fraction(1, 2 * 10 ** len(decimal[2])), abs(other) / 10**15)
