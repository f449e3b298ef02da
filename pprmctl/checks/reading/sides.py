"""Reads the text between two relations: where the last expression ends, and where the next begins."""

import re
from dataclasses import dataclass, field

from pprmctl.checks.algebra.expression_trees import AbstainError, Node
from pprmctl.checks.reading.parser import parse
from pprmctl.checks.reading.tokens import Token

OPENERS, CLOSERS = frozenset("([{"), frozenset(")]}")
DEPTH_CHANGE = dict.fromkeys(OPENERS, 1) | dict.fromkeys(CLOSERS, -1)
_OPERATORS = frozenset("+-*/÷")
# Words that do arithmetic themselves, so that the symbols beside them are not the whole expression.
_ARITHMETIC = re.compile(
    r"times|plus|minus|twice|thrice|half|halves|double[ds]?|triple[ds]?|than|divided|multiplied|squared|cubed|root"
    r"|over|remainder|r|less|factorial|choose|power|base|thirds?|quarters?|fourths?|fifths?|tenths?|negative|point"
)
# Words that end a noun phrase, so that what follows them is no unit.
_CLAUSE_WORDS = re.compile(
    r"and|or|so|is|are|was|were|be|then|but|which|that|if|when|since|because|thus|therefore|hence|we|get|gets|gives?"
    r"|has|have|had|as|while|where|into|becomes?|means|yields|with|by|will|would"
)


@dataclass(slots=True)
class Side:
    """One side of a relation; `node` is None if unparsed. A `doubtful` one may confirm a claim, never refute it."""

    node: Node | None = None
    doubtful: bool = False
    # The words after each number, such as its unit; `$` for money.
    units: tuple[str, ...] = ()
    # The words that stand in place of an expression: "total cost".
    name: str = ""
    # It is cut out of a sentence.
    in_sentence: bool = False
    start: int = 0
    end: int = 0
    # One pair of brackets holds all of it.
    is_bracketed: bool = False

    @property
    def symbols(self) -> frozenset[str]:
        """The free variables of its expression."""
        return self.node.symbols if self.node else frozenset()


@dataclass
class _Piece:
    """Mathematical tokens, and the words on either side of them."""

    before: list[str]
    tokens: list[Token] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    units_end: int = 0


def _words_end(tokens: list[Token], position: int) -> int:
    """Where a run of words ends. It takes in `miles/hour`, `cm^2` and `(an aside)`."""
    end = position
    while end < len(tokens):
        token, following = tokens[end], tokens[end + 1 : end + 2]
        after = following[0] if following else token
        if token.kind == "word":
            end += 1
        elif token.text == "/" and (
            after.kind == "word" or (end > position and after.kind == "symbol" and not after.spaced)
        ):
            if token.spaced and end == position:
                break
            end += 2
        elif token.text == "^" and end > position and after.text in ("2", "3") and not token.in_prose:
            end += 2
        elif token.text == "(" and after.kind == "word" and (token.spaced or end > position):
            close = next((at for at in range(end + 1, min(len(tokens), end + 12)) if tokens[at].kind != "word"), end)
            if tokens[close].text != ")":
                break
            end = close + 1
        else:
            break
    return end


def _ends_value(token: Token) -> bool:
    return token.kind == "number" or token.text in (")", "}", "%", "pi", "°")


def _pieces(tokens: list[Token]) -> list[_Piece]:
    """Cuts at commas, and at words that are not the unit of the number before them."""
    pieces, position, depth = [_Piece([])], 0, 0
    while position < len(tokens):
        piece, token = pieces[-1], tokens[position]
        if token.kind != "word" and token.text not in "/,$([{}])":
            piece.tokens.append(token)
            position += 1
            continue
        end = _words_end(tokens, position) if token.kind == "word" or token.text in "/(" else position
        if end == position and (token.text != "," or depth > 0):
            depth += DEPTH_CHANGE.get(token.text, 0)
            if token.text == "$":
                piece.units.append("$")
            else:
                piece.tokens.append(token)
            position += 1
            continue
        words = [word.text for word in tokens[position:end] if word.kind != "mark"] or [","]
        position = max(end, position + 1)
        following = tokens[position : position + 2]
        is_unit = bool(piece.tokens) and _ends_value(piece.tokens[-1]) and words != [","] and len(words) <= 6
        if token.text != "(":
            is_unit = is_unit and not any(_CLAUSE_WORDS.fullmatch(w) or _ARITHMETIC.fullmatch(w) for w in words)
        if following:
            is_sign = following[0].text == "-" and following[0].in_prose and not following[-1].spaced
            is_unit = is_unit and following[0].text in _OPERATORS | CLOSERS and not is_sign
        if is_unit:
            piece.units.append("aside" if token.text == "(" else " ".join(words))
            piece.units_end = tokens[position - 1].start + len(tokens[position - 1].text)
        elif piece.tokens:
            piece.after = words
            pieces.append(_Piece(list(words)))
            depth = 0
        else:
            piece.before += words
    return pieces


def _unmatched(tokens: list[Token]) -> tuple[list[int], list[int]]:
    """The positions of the brackets that are not closed, and of those that were not opened."""
    opened, stray = [], []
    for index, token in enumerate(tokens):
        if token.kind == "mark" and token.text in OPENERS:
            opened.append(index)
        elif token.kind == "mark" and token.text in CLOSERS:
            if opened:
                opened.pop()
            else:
                stray.append(index)
    return opened, stray


def _is_bracketed(tokens: list[Token]) -> bool:
    return tokens[0].text == "(" and tokens[-1].text == ")" and _unmatched(tokens[1:-1]) == ([], [])


def _side(piece: _Piece, tokens: list[Token], *, doubtful: bool, in_sentence: bool) -> Side:
    start, end = (tokens[0].start, tokens[-1].start + len(tokens[-1].text)) if tokens else (0, 0)
    try:
        node, ambiguous = parse(tokens)
    except AbstainError:
        return Side(start=start, end=end)
    units = (*piece.units, *(word for word in piece.after[:1] if word != "," and not _CLAUSE_WORDS.fullmatch(word)))
    end = max(end, piece.units_end)
    return Side(node, doubtful or ambiguous, units, "", in_sentence, start, end, _is_bracketed(tokens))


def _leading_side(pieces: list[_Piece]) -> Side:
    piece = pieces[0]
    if piece.before and piece.before not in (["about"], ["approximately"]):
        return Side()
    opened, stray = _unmatched(piece.tokens)
    if opened == [0] and not stray:  # a bracket that the writer forgot to close
        return _side(piece, piece.tokens[1:], doubtful=True, in_sentence=False)
    cut = min(opened + stray, default=len(piece.tokens))
    continues = len(pieces) > 1 and bool(pieces[1].tokens) and len(piece.after) <= 2 and piece.after != [","]
    doubtful = any(map(_ARITHMETIC.fullmatch, piece.after[:3])) or bool(piece.before)
    doubtful |= continues and (piece.after[0] in ("of", "out", "to", "in") or piece.after[1:] == ["and"])
    doubtful |= continues and len(piece.after) == 1 and not _CLAUSE_WORDS.fullmatch(piece.after[0])  # 2 hours 5 minutes
    doubtful |= bool(opened) and not piece.tokens[cut].spaced
    return _side(piece, piece.tokens[:cut], doubtful=doubtful, in_sentence=False)


def _trailing_side(pieces: list[_Piece], start: int) -> Side:
    piece = pieces[-1]
    if not piece.tokens:
        return Side(name=" ".join(piece.before) if len(pieces) == 1 else "", start=start)
    opened, _ = _unmatched(piece.tokens)
    tokens = piece.tokens[opened[-1] + 1 :] if opened else piece.tokens
    if opened:
        return _side(piece, tokens, doubtful=opened[-1] > 0 and not piece.tokens[opened[-1]].spaced, in_sentence=True)
    before, first = piece.before, tokens[0]
    doubtful = any(map(_ARITHMETIC.fullmatch, before[-2:]))
    if before and before[-1] != ",":
        doubtful |= not first.in_prose or (first.text == "-" and tokens[-1] is not first and tokens[1].spaced)
        doubtful |= before[-1] in ("of", "by") and "total" not in before[-3:]
        # Close behind another number, it may go on from there: "2 hours and 5 minutes + 10 minutes".
        doubtful |= len(pieces) > 1 and len(before) <= 2 and before[-1] not in ("is", "or", "so", "are", "get")
    return _side(piece, tokens, doubtful=doubtful, in_sentence=bool(before))


def read_sides(tokens: list[Token]) -> tuple[Side, Side]:
    """Returns the expressions that the tokens start and end with; one object twice if it spans all the tokens."""
    if tokens and tokens[0].kind != "word" and tokens[-1].kind != "word":
        try:  # the usual case: nothing but the expression
            node, ambiguous = parse(tokens)
            end = tokens[-1].start + len(tokens[-1].text)
            side = Side(node, ambiguous, (), "", False, tokens[0].start, end, _is_bracketed(tokens))
            return side, side
        except AbstainError:
            pass
    pieces = _pieces(tokens)
    piece = pieces[0]
    if len(pieces) == 1 and piece.tokens and not piece.before and _unmatched(piece.tokens) == ([], []):
        side = _side(piece, piece.tokens, doubtful=False, in_sentence=False)
        return side, side
    closing = _trailing_side(pieces, tokens[0].start if tokens else 0)
    if len(pieces) == 1 and not piece.tokens:
        return closing, closing
    return _leading_side(pieces), closing
