"""Tells a model's thinking from its reply by the common families' marks, and cuts a long trace where it turns."""

import re
from collections.abc import Iterator, Sequence

from pprmctl.records.fields import Record

_TAG = r"(?:\w{1,8}:)?(?i:think|thinking|thought|scratchpad)"
_OPENS = (
    rf"<{_TAG}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>|<\|im_start\|>think\b"
    r"|<\|channel\|>analysis<\|message\|>|<\|channel>thought"
)
_CLOSES = (
    rf"</{_TAG}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<\|im_start\|>answer\b"
    r"|<\|channel\|>final<\|message\|>|<channel\|>|assistantfinal|\.\.\.done thinking\."
    r"|</reasoning>(?=\D{0,2000}\d)"  # some formats put the whole solution between these tags
)
# What is left of gpt-oss's and s1's opening marks when special tokens are not decoded.
_OPENS_BARE = re.compile(r"\s*+(?:analysis(?=[A-Z])|(?P<line>think\n))")
_ANSWER_LINE = re.compile(r"\nanswer(?:\n|\Z)")
_OPENING, _CLOSING = re.compile(_OPENS), re.compile(_CLOSES)

_END_OF_TURN = re.compile(
    r"<\|(?:im_end|endoftext|end_of_text|eot_id|eom_id|return|user|end_of_turn|END_OF_TURN_TOKEN)\|>"
    r"|<\|end\|>(?!\s*<\|start\|>)|</s>|<eos>|<end_of_turn>|<turn\|>|<[｜|]end▁of▁sentence[｜|]>|<seed:eos>"
    r"|<\|(?:eot|EOT)\|>|\[\|endofturn\|\]"
)
_PADDING = re.compile(r"(?:\s|<[|｜\w▁]{1,40}>|\[PAD\])*+")
# Where code or prose speaks of a mark: in a string of several lines, between quotes, or as a word of a comment or a
# sentence. The conditions on quotes tell them from apostrophes, and from the primes in f'(x).
_QUOTATION = re.compile(
    r"""(?<![^\s(=])(?:[bfr]{0,2}(\"\"\")|r?(\'\'\'))(?s:(?!\n```).)*?(?:\1|\2)"""
    r"""|(?<![^\s(\[{,=+:])([bfr]{1,2}(?='))?+[bfr]{0,2}(["'`])"""
    r"""(?:\\.|(?!\4)[^\\\n])*+(?(3)(?<![\s>][A-Za-z]))\4(?![\w(])"""
    r"|(?:^|  |\t)# .* <[^\s>]{1,30}>|(?<=\w )</\w{1,30}>(?=[.,]| (?:tag|token|mark))",
    re.MULTILINE,
)
_MAY_BE_QUOTED = re.compile(r"""["'`#][^"'`#\n]*+\Z|\w \Z""")
_LONGEST_QUOTATION = 200
_ASSISTANT_TURN = re.compile(r"<\|im_start\|>assistant|assistant<\|end_header_id\|>|<start_of_turn>model")
_PROMPT_TURN = re.compile(r"(?:\s*+<[|\w]{1,30}>){1,3}(?:system|user)\b")
_TAG_START = re.compile(r"<[A-Za-z/|｜]")
_OTHER_MARKS = ("THINK]", "[|", "◁", "assistantfinal", "...done")
_OTHER_TOKEN = re.compile(r"<\|\w{1,30}\|>|</?[a-z_]{3,30}>|<s>")
_TURN = re.compile(
    r"\W{0,8}(?:wait|but|hmm|alternatively|however|actually|hold on|okay|ok|alright|now|next|maybe|perhaps|another"
    r"|let me|let's|just to|first|second|third|finally|case|so,? (?:now|let|the answer))\b"
    r"|\W{0,8}(?:等等|但是|不过|或者|嗯|现在|接下来)",
    re.IGNORECASE,
)
# Written solutions hardly ever begin a paragraph so.
_REFLECTION = re.compile(r"\n\n(?:But wait|Wait|Hmm+|Hold on|Alternatively, (?:maybe|perhaps))\b")
_LEAST_REFLECTIONS = 3
# Thinking opens by talking to itself, as in "Okay, so I need to", and goes on doing so.
_OPENS_ALOUD = re.compile(r"\s*+(?:(?:Okay|Ok|OK|Alright|All right), |(?:嗯|好的?|好吧)，)")
_MUSING = re.compile(
    r"\b(?:(?:But |Oh,? |No,? )?[Ww]ait,|Hmm|Hold on|Alternatively|[Mm]aybe|[Pp]erhaps|[Ll]et me (?!know)|[Ll]et's see"
    r"|I (?:think|need|guess|should|remember|recall|have to|can|might|must))|等等|让我|我需要|或许|也许"
)
_LEAST_MUSINGS, _SHORTEST_DRAFT = 2, 500
_CONCLUDES = re.compile(
    r"\\(?:boxed|fbox)\b|</answer>|(?i:final answer|answer\W{0,3}:)|^####|```\s*\Z|答案", re.MULTILINE
)
_ENDS_ON_ITS_ANSWER = re.compile(r"\b(?:answer|option|choice) is\b(?:[^.\n]|\.\d){1,60}[\w.$})]\Z")
_GOES_ON = re.compile(r"(?:(?:[.?]\s|\n\n).*[a-z]|\bis|[=,])\Z")
_ENDS_A_SENTENCE = re.compile(r"(?:[.!。！]|\*\*|\\\]|\$\$)\Z")
# The characters at the end of a text in which to look for a conclusion, and for doubts.
_CONCLUSION, _LAST_THOUGHTS = 300, 700
_SHORTEST_STEP, _SHARE_OF_THE_TEXT_BEFORE = 400, 1 / 16
# A step that is this many times the shortest ends at the next paragraph, turn or not.
_PATIENCE = 2.5


def may_have_marks(text: str) -> bool:
    """Says whether the text has anything that a mark needs. Most has not, and the patterns are slow to search for."""
    has_tag = _TAG_START.search(text) is not None
    return has_tag or bool(_OPENS_BARE.match(text)) or any(map(text.__contains__, _OTHER_MARKS))


def unquoted(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Finds the marks in a text, and passes over those that it only quotes, as code does in `split("</think>")`."""
    if not (marks := list(pattern.finditer(text))):
        return marks
    is_near = any(
        _MAY_BE_QUOTED.search(text, max(mark.start() - _LONGEST_QUOTATION, 0), mark.start()) for mark in marks
    )
    if is_near or '"""' in text or "'''" in text:
        return list(pattern.finditer(_QUOTATION.sub(lambda quoted: "_" * len(quoted[0]), text)))
    return marks


def own_turn(text: str) -> tuple[str, bool]:
    """Returns the model's turn, without an echo of its prompt or what follows an end token; and whether it has one."""
    if not (ends := unquoted(_END_OF_TURN, text)):
        return text, False
    if _PROMPT_TURN.match(text) and (reply := _ASSISTANT_TURN.search(text)):
        text = text[reply.end() :]
        ends = unquoted(_END_OF_TURN, text)
    return (text[: ends[0].start()], True) if ends else (text, False)


def without_ending(text: str) -> str:
    """Returns a reply without the end tokens and padding that close it. One with more text after it is only text."""
    end = len(text)
    for mark in reversed(unquoted(_END_OF_TURN, text)):
        if not _PADDING.fullmatch(text, mark.end(), end):
            break
        end = mark.start()
    return text[:end]


def without_end_tokens(text: str) -> str:
    """Returns a text with a space for each end token, so that all of it is read as the model's turn."""
    marks = unquoted(_END_OF_TURN, text)
    starts, ends = [0, *(mark.end() for mark in marks)], [*(mark.start() for mark in marks), len(text)]
    return " ".join(text[start:end] for start, end in zip(starts, ends, strict=True))


def after_thinking(text: str) -> str | None:
    """Returns the text after the last mark that closes thinking, or None if there is no such mark."""
    ends = [mark.end() for mark in unquoted(_CLOSING, text)]
    if not ends and (bare := _OPENS_BARE.match(text)) and bare["line"]:
        ends = [mark.end() for mark in _ANSWER_LINE.finditer(text)]
    return text[ends[-1] :] if ends else None


def without_thinking(text: str, *, starts_in_thinking: bool = False) -> str:
    """Returns what a response says after its thinking. Thinking that never ends is left out too.

    `starts_in_thinking` says that the opening mark was in the prompt.
    """
    if (reply := after_thinking(text)) is None:
        if starts_in_thinking or _OPENS_BARE.match(text):
            return ""
        reply = text
    return reply[: openings[0].start()] if (openings := unquoted(_OPENING, reply)) else reply


def opens_thinking(text: str) -> bool:
    """Says whether a response begins with a mark that opens thinking."""
    return bool(_OPENING.match(text.lstrip()[:40]) or _OPENS_BARE.match(text))


def thinking_length(text: str, *, starts_in_thinking: bool = False) -> int:
    """Returns how many of a response's first characters are thinking, with its marks. Unclosed, it is all of them."""
    if not (starts_in_thinking or may_have_marks(text)):
        return 0
    if (reply := after_thinking(text)) is not None:
        return len(text) - len(reply)
    return len(text) if starts_in_thinking or opens_thinking(text) else 0


def without_special_tokens(text: str) -> str:
    """Removes padding, other special tokens and tags, which mean nothing for an answer."""
    return _OTHER_TOKEN.sub(" ", text)


def ends_in_thinking(prompt: str) -> bool:
    """Says whether a prompt's last words are a mark that opens thinking."""
    tail = prompt.rstrip()[-40:]
    return any(mark.end() == len(tail) for mark in _OPENING.finditer(tail))


def is_thinking_mark(token: str) -> bool:
    """Says whether a special token opens or closes thinking, so that decoding must keep it."""
    return bool(_OPENING.fullmatch(token) or _CLOSING.fullmatch(token) or _OPENING.fullmatch(token + "thought"))


def closing_mark(prompt: str) -> str:
    """Returns the mark that closes the thinking which a prompt ends by opening; '' if there is none that we know."""
    opening = re.search(rf"(?:<({_TAG})>|\[THINK\]|◁think▷)\s*$", prompt[-40:])
    return f"{opening[0][0]}/{opening[0][1:].rstrip()}" if opening else ""


def thinking_in(text: str) -> int:
    """Returns how many of a response's first characters are thinking.

    A trace that was cut off may have no mark at all, if the prompt opened it. Its way of writing shows what it is.
    """
    return thinking_length(text) or (len(text) if len(_REFLECTION.findall(text)) >= _LEAST_REFLECTIONS else 0)


def _breaks_off_in_thought(text: str) -> bool:
    """Whether a text without marks is written as thinking, and stops before it concludes.

    Some models think aloud with no marks at all, and some files have lost them, so the style alone is not enough.
    """
    if _OPENS_ALOUD.match(text):
        is_thinking = len(text) >= _SHORTEST_DRAFT and len(_MUSING.findall(text)) >= _LEAST_MUSINGS
    else:
        is_thinking = len(_REFLECTION.findall(text)) >= _LEAST_REFLECTIONS
    if not is_thinking or after_thinking(text) is not None or own_turn(text)[1]:
        return False
    text = text.rstrip()
    if conclusions := list(_CONCLUDES.finditer(text, max(len(text) - _CONCLUSION, 0))):
        return any(pattern.search(text, conclusions[-1].end()) for pattern in (_MUSING, _GOES_ON))
    if _ENDS_ON_ITS_ANSWER.search(end := text[-_LAST_THOUGHTS:]):
        return False
    return not _ENDS_A_SENTENCE.search(end) or _MUSING.search(end) is not None


def began_in_thinking(solution: Record, text: str) -> bool:
    """Says whether a solution's prompt opened its thinking, so that it has no answer before a closing mark.

    A file may say neither that nor how the reply ended. Then the text shows whether it was cut off while thinking.
    """
    if (known := solution.get("starts_in_thinking")) is not None:
        return bool(known)
    return solution.get("finish") is None and not solution.get("thinking") and _breaks_off_in_thought(text)


def thinking_steps(steps: Sequence[str]) -> int:
    """Returns how many of a solution's first steps begin inside its thinking."""
    left, number = thinking_in("\n\n".join(steps)), 0
    while left > 0:
        left, number = left - len(steps[number]) - 2, number + 1
    return number


def grouped_at_turns(pieces: Sequence[str], before: int = 0) -> Iterator[str]:
    """Joins the paragraphs of some thinking into steps. `before` is the length of the thinking that they continue.

    A step ends before a paragraph that doubts, checks or starts afresh, once it is long enough. "Long enough" grows
    with the text before it, so a trace ten times as long has about 30 steps more. A cut depends only on the text up to
    it, so the start of a trace is cut as the whole trace is.
    """
    step = ""
    for piece in pieces:
        least = max(_SHORTEST_STEP, before * _SHARE_OF_THE_TEXT_BEFORE)
        if len(step) >= least and (_TURN.match(piece.lstrip()) or len(step) >= _PATIENCE * least):
            yield step
            step, before = "", before + len(step)
        step += piece
    yield step
