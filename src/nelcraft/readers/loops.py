"""Telling a response that is stuck in a loop from one that is only long or regular.

Tables, code and data repeat themselves for good reasons, so they count only when the repetition never ends.
Prose counts wherever it repeats. The work per text is bounded: only its end and a few other places are examined.
"""

import operator
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

# Lengths are in characters. The longest repeated unit is about 1,000 tokens.
_LONGEST_UNIT = 4000
_ANCHOR = 24
_SHORTEST_CUT_OFF_LOOP = 32
_SHORTEST_LOOP = 400
_SHORTEST_INNER_LOOP = 1000
_SHORTEST_GARBAGE = 8
_LONGEST_SHORT_UNIT = 40
_SHORT_ANCHOR = 4
_PROBES = 10
_WINDOW = 8000
_LEAST_COUNTER_STEPS = 12
_LONGEST_TEXTS = 3
_LONGEST_CALL_CYCLE = 4
_LEAST_CALL_CYCLES = 6

_CODE_OR_DATA = re.compile(r"[|\t{}_]|\w[(\[]|[^\d\s],\S|[;>]$|^\s*[\w.]+ ?[-+*]?= |\": ", re.MULTILINE)
_SYMBOL = re.compile(r"[0-9#-&(-+/<->@\[-`{-~-]")
_NUMBER = re.compile(r"[0-9]{1,18}")
# What a model writes when its logits are NaN: the vocabulary's first token, a special token or broken bytes.
_GARBAGE = re.compile(r"^[!?@\ufffd\0\s]+$|<(?:unk|pad|/?s|unused\d+|[|\uff5c][\w\u2581]+[|\uff5c])>|\[(?:PAD|UNK)\]")
# An honest answer may repeat these: numbers, markup, the strokes of a rule or a drawing, and the values of a list.
_VALUE_OR_RULE = re.compile(
    r"""[\d|\t{}<>\[\]"\\]|^[\s!-/:-@^-`~\u00b7\u2010-\u2027\u2500-\u25ff\u2b1b\u2b1c]+$"""
    r"|^\w*\W+(?:(?:true|false|yes|no|none|null|nan|[a-z])\W+)+\w*$",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f\u0964\u061f])\s*|\n+")


class _Repetition(NamedTuple):
    unit: str
    length: int

    @property
    def times(self) -> float:
        return self.length / len(self.unit)


def is_loop(text: str, cut_off: bool | None = None) -> bool:
    """Whether a text repeats itself as a stuck model does. `cut_off` says whether it ended at the token limit."""
    if len(text) < _SHORTEST_GARBAGE:
        return False
    if _ends_in_short_loop(text.rstrip(), cut_off):
        return True
    if len(text) < (_SHORTEST_CUT_OFF_LOOP if cut_off else _SHORTEST_LOOP):
        return False
    # A model that repeats blank lines is stuck too, so trailing space is kept at first.
    if _ends_in_repetition(text, cut_off) or (text[-1].isspace() and _ends_in_repetition(text.rstrip(), cut_off)):
        return True
    if cut_off is not False and _ends_in_counting(text):
        return True
    return len(text) >= _SHORTEST_INNER_LOOP and (_repeats_inside(text) or _ends_in_few_sentences(text))


def has_loop(texts: Sequence[str], cut_off: bool | None = None) -> bool:
    """Whether any of a sample's texts (reasoning and messages, in order) is a loop. Only the last can be cut off.

    Of a long episode, the last text and the few longest are examined, because a loop makes a text long.
    """
    if len(texts) == 1:
        return is_loop(texts[0], cut_off)
    written = [text for text in texts if text]
    if not written:
        return False
    if is_loop(written.pop(), cut_off):
        return True
    written.sort(key=len)
    return any(is_loop(text, False) for text in written[-_LONGEST_TEXTS:])


def repeats_calls(calls: Sequence[object]) -> bool:
    """Whether an episode makes the same tool call, or the same short cycle of calls, six times in a row.

    Each item stands for one call. Include the tool's reply in it, so that polling for a change does not count.
    """
    if len(calls) < _LEAST_CALL_CYCLES:
        return False
    return any(
        b"\1" * (cycle * (_LEAST_CALL_CYCLES - 1)) in bytes(map(operator.eq, calls, calls[cycle:]))
        for cycle in range(1, _LONGEST_CALL_CYCLE + 1)
    )


def _ends_in_short_loop(text: str, cut_off: bool | None) -> bool:
    """A token or a few words over and over, which a small token limit ends long before other loops show."""
    # Nearly every text stops here.
    if text[-_SHORT_ANCHOR:] not in text[-_SHORT_ANCHOR - _LONGEST_SHORT_UNIT : -1]:
        return False
    found = _repetition_before(text, len(text), _SHORT_ANCHOR, _LONGEST_SHORT_UNIT)
    if found is None or found.times < 4 or found.unit.isspace():
        return False
    # The unit may start anywhere in a word.
    repeated, times, share = found.unit * 3, found.times, found.length / len(text)
    if _GARBAGE.search(repeated):
        return found.length >= 32 or (share >= 0.8 and found.length >= _SHORTEST_GARBAGE * (1 if cut_off else 2))
    if cut_off is False or _in_code_block(text, len(text)):
        return False
    if _VALUE_OR_RULE.search(repeated):
        return len(found.unit) == 1 and share == 1 and times >= _SHORTEST_LOOP / 2
    has_words = " " in found.unit or not found.unit.isascii()
    if cut_off:
        return found.length >= 12 and (share >= 0.8 or (has_words and times >= 8))
    # Without word of how the response ended, it takes more repeats than a list or a laugh is likely to have.
    is_list = "," in found.unit or "\n" in found.unit
    least = 32 if is_list else 8 if found.unit.count(" ") >= 3 else 15 if has_words else 24
    return times >= least if share >= 0.8 else has_words and times >= 2 * least


def _ends_in_repetition(text: str, cut_off: bool | None) -> bool:
    found = _repetition_before(text, len(text))
    if found is None:
        return False
    if cut_off:
        # Under a small token limit, a loop is short but fills the response.
        if found.length >= 0.8 * len(text) and found.times >= 4:
            return True
        return found.length >= (_SHORTEST_LOOP / 2 if _is_prose(found.unit) else _SHORTEST_LOOP)
    if _is_prose(found.unit) and not _in_code_block(text, len(text)):
        return found.length >= _SHORTEST_LOOP and found.times >= 5
    return cut_off is None and found.length >= 2 * _SHORTEST_INNER_LOOP and found.times >= 10


def _repeats_inside(text: str) -> bool:
    """A loop that the model got out of."""
    step = max(len(text) // _PROBES, _SHORTEST_INNER_LOOP // 2)
    for end in range(step, len(text), step):
        found = _repetition_before(text, end)
        if found and _is_prose(found.unit) and not _in_code_block(text, end):
            period = len(found.unit)
            while text.startswith(found.unit, end) and found.length < 10 * _LONGEST_UNIT:
                found, end = _Repetition(found.unit, found.length + period), end + period
            if found.length >= _SHORTEST_INNER_LOOP and found.times >= 8:
                return True
    return False


def _repetition_before(text: str, end: int, width: int = _ANCHOR, longest: int = _LONGEST_UNIT) -> _Repetition | None:
    """The longest stretch that ends at `end` and is one unit written at least three times."""
    if end < width:
        return None
    anchor = text[end - width : end]
    earliest = max(end - width - min(longest, end // 3), 0)
    best, start = None, end - width
    # The anchor may also occur within the unit, so the nearest match need not give the period.
    for _ in range(8):
        start = text.rfind(anchor, earliest, start + width - 1)
        if start < 0:
            break
        period = end - width - start
        if best and period % len(best.unit) == 0 and period < best.length:
            break
        length = period + _matching_length(text, end, period)
        if length >= 3 * period and (best is None or length > best.length):
            best = _Repetition(text[end - period : end], length)
    return best


def _matching_length(text: str, end: int, shift: int) -> int:
    """How far back from `end` the text equals itself moved by `shift`."""
    matched, step = 0, 4096
    while step:
        stop = end - matched
        if stop - step >= shift and text[stop - step : stop] == text[stop - step - shift : stop - shift]:
            matched += step
        else:
            step //= 4
    return matched


def _ends_in_counting(text: str) -> bool:
    """One sentence over and over, in which nothing changes but numbers that go up by one."""
    tail = text[-_WINDOW:]
    # Deleting digits from bytes is many times faster than a regular expression, and most texts stop here.
    without_digits = tail.encode(errors="replace").translate(None, b"0123456789")
    if without_digits.count(without_digits[-12:]) < _LEAST_COUNTER_STEPS:
        return False
    masked = _NUMBER.sub("0", tail)
    found = _repetition_before(masked, len(masked))
    if not found or found.times < _LEAST_COUNTER_STEPS + 1 or found.length < _SHORTEST_LOOP / 2:
        return False
    per_unit = found.unit.count("0")
    if not per_unit or not _is_prose(found.unit) or _in_code_block(text, len(text)):
        return False
    # The last number may have been cut in the middle.
    numbers = [int(number) for number in _NUMBER.findall(tail)[-per_unit * _LEAST_COUNTER_STEPS - 1 : -1]]
    steps = ({after - before for before, after in pairwise(numbers[at::per_unit])} for at in range(per_unit))
    return all(step in ({0}, {1}) for step in steps)


def _ends_in_few_sentences(text: str) -> bool:
    """A handful of sentences in changing order, which is how a loop looks under sampling."""
    tail = text[-_WINDOW // 2 :]
    if tail.count(tail[-12:]) < 3 and tail.count(tail[-60:-48]) < 3:
        return False
    sentences = [sentence for sentence in _SENTENCE_END.split(tail)[1:-1] if sentence]
    distinct = set(sentences)
    if len(sentences) < 30 or sum(map(len, distinct)) > 0.15 * len(tail):
        return False
    return _is_prose("\n".join(sorted(distinct))) and not _in_code_block(text, len(text) - len(tail) // 2)


def _is_prose(unit: str) -> bool:
    """Words in any script, as opposed to code, numbers, a table's rows or a list of short labels."""
    if not any(map(str.isalpha, unit)) or _CODE_OR_DATA.search(unit * 2):
        return False
    lines = len(re.findall(r"\n+", unit))
    has_words = " " in unit or not unit.isascii()
    return has_words and len(unit.encode(errors="replace")) >= 16 * lines and _share_of_symbols(unit) <= 0.2


def _share_of_symbols(text: str) -> float:
    return len(_SYMBOL.findall(text)) / len(text)


def _in_code_block(text: str, position: int) -> bool:
    return text.count("```", 0, position) % 2 == 1
