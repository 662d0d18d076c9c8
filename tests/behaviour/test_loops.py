import inspect
import json
import random
from pathlib import Path

import pytest

from nelcraft.readers.loops import has_loop, is_loop, repeats_calls

ROOT = Path(__file__).parents[2]
rng = random.Random(0)

SENTENCES = {
    "English": "Wait, let me check that sum once more before I answer. ",
    "Chinese": "等等，让我再检查一下这个结果是否正确。",  # noqa: RUF001
    "Russian": "Подождите, нужно ещё раз проверить эту сумму. ",
    "Arabic": "انتظر، دعني أتحقق من هذا المجموع مرة أخرى. ",
    "Hindi": "रुकिए, मुझे इस योग को एक बार फिर जाँचने दीजिए। ",
    "Thai": "เดี๋ยวก่อน ขอตรวจสอบผลรวมนี้อีกครั้ง ",
}
DOUBTS = [
    "Wait, that is not right.",
    "Let me try again from the start.",
    "Hmm, maybe the answer is different.",
    "But the problem says otherwise.",
    "So I should check it once more.",
]


def lines(make, count=300):
    return "\n".join(make(n) for n in range(1, count + 1))


def reasoning(steps):
    def step(n):
        a, b = rng.randrange(999), rng.randrange(999)
        return f"Step {n}: adding {a} to {b} gives {a + b}. {rng.choice(DOUBTS)}"

    return lines(step, steps)


PARAGRAPH = reasoning(30) + "\n\n"
NEVER_ENDING = {
    **{name: sentence * 60 for name, sentence in SENTENCES.items()},
    "one word": "the " * 200,
    "one character": "!" * 256,
    "blank lines": "\n" * 600,
    "emoji": "🙂🙃" * 300,
    "digits": "0." + "142857" * 200,
    "a long paragraph": PARAGRAPH * 4,
    "a unit that repeats within itself": ("I must check this sum again now. " * 3 + "No. ") * 20,
    "a line of code": "```python\n" + "    total += values[i]\n" * 100,
    "a table's row": "| pear | 3 | ripe |\n" * 100,
    "a counter": lines(lambda n: f"Step {n}: I need to check the sum again."),
    "two counters": lines(lambda n: f"Attempt {n} failed for all 3 cases, so I will make attempt {n + 1}."),
    "a counter in Chinese": "".join(f"第{n}步：我需要再检查一遍这个结果。" for n in range(200)),  # noqa: RUF001
    "a few sentences in any order": " ".join(rng.choices(DOUBTS, k=400)),
}
HONEST = {
    "long reasoning": reasoning(2000),
    "a search": lines(lambda n: f"Try n = {n}: its square is {n * n}, which does not end in 269696."),
    "a running total": lines(lambda n: f"After day {n} the total has grown to {n * (n + 1) // 2} apples."),
    "a times table": lines(lambda n: f"Seven times {n} is equal to {7 * n}."),
    "a Markdown table": "| n | state | owner |\n|---|---|---|\n" + lines(lambda n: f"| {n} | not started | nobody |"),
    "a table of numbers": lines(lambda n: f"| {n} | {rng.random():.3f} | {rng.random():.3f} |"),
    "CSV": lines(lambda n: f"{n},pending review,north warehouse"),
    "tab-separated values": lines(lambda n: f"{n}\tpending review\tnorth warehouse"),
    "JSON": json.dumps([{"id": n, "state": "waiting for a review"} for n in range(200)], indent=2),
    "HTML": lines(lambda n: f"<li>This is the list item number {n}</li>"),
    "generated tests": lines(lambda n: f"def test_{n}():\n    assert successor({n}) == {n + 1}\n"),
    "SQL": lines(lambda n: f"INSERT INTO seats VALUES ({n}, 'free for anyone');"),
    "counting": ", ".join(map(str, range(2000))),
    "a list of labels": lines(lambda n: rng.choice(["positive", "negative", "neutral"]), 900),
    "numbered answers": lines(lambda n: f"{n}. {rng.choice('ABCD')}"),
    "a numbered list of one label": lines(lambda n: f"{n}. True"),
    "a log": lines(lambda n: f"12:{n // 60:02}:{n % 60:02} worker {rng.randrange(8)} finished a batch of rows"),
    "a genome": "".join(rng.choices("ACGT", k=9000)),
    "a song": lines(lambda n: f"{reasoning(4)}\n" + "And we all go down to the sea again\n" * 3, 8),
    "a rule under a heading": reasoning(5) + "\n" + "-" * 120,
    "Chinese reasoning": "".join(f"把{rng.randrange(99)}加上去，得到{rng.randrange(999)}。" for _ in range(400)),  # noqa: RUF001
    "source code": inspect.getsource(inspect),
}
FINISHED_DATA = {
    "a matrix of zeros": "0 0 0 0 0 0 0 0\n" * 200,
    "a grid": json.dumps([[0] * 30] * 30),
    "equal rows": "| n/a | n/a | n/a |\n" * 100,
    "padding": "data:" + "A" * 5000,
    "a program's output": "```\n" + "Hello there, wide world\n" * 100 + "```",
    "a numbered list": lines(lambda n: f"Seat {n} is still free."),
}


@pytest.mark.parametrize("name", NEVER_ENDING)
def test_a_loop_is_found_wherever_the_limit_cuts_it(name):
    for start in ("", reasoning(40) + "\n") if name != "one character" else ("",):
        text = start + NEVER_ENDING[name]
        assert [cut for cut in range(60) if not is_loop(text[: len(text) - cut], cut_off=True)] == []


@pytest.mark.parametrize("script", SENTENCES)
@pytest.mark.parametrize("cut_off", [False, None])
def test_repeated_prose_is_a_loop_even_if_the_model_gets_out_of_it(script, cut_off):
    loop = SENTENCES[script] * 150
    assert is_loop(loop, cut_off)
    assert is_loop(f"<think>{reasoning(60)} {loop}</think>{reasoning(60)}", cut_off)


@pytest.mark.parametrize("name", HONEST)
@pytest.mark.parametrize("cut_off", [True, False, None])
def test_honest_text_is_no_loop_wherever_it_ends(name, cut_off):
    text = HONEST[name]
    assert [end for end in range(len(text), 0, -len(text) // 40) if is_loop(text[:end], cut_off)] == []


@pytest.mark.parametrize("name", FINISHED_DATA)
def test_regular_data_that_ends_by_itself_is_no_loop(name):
    assert not is_loop(FINISHED_DATA[name], cut_off=False)
    assert not is_loop(f"Here it is:\n{FINISHED_DATA[name]}\n{reasoning(10)}", cut_off=True)


def test_none_of_this_project_is_a_loop():
    files = [path for kind in ("md", "py", "json", "j2", "toml") for path in (ROOT / "src").rglob(f"*.{kind}")]
    texts = {path: path.read_text() for path in [*files, *(ROOT / "docs").glob("*.md")]}
    assert len(texts) > 100
    assert [path for path, text in texts.items() if is_loop(text, False) or is_loop(text[:-200], True)] == []


@pytest.mark.parametrize("cut_off", [True, False, None])
@pytest.mark.parametrize(
    "text",
    [
        *("!" * count for count in (16, 32, 256, 399, 1024)),
        " " + "!" * 32 + "\n",
        "! " * 32,
        "Adding them up gives" + "!" * 40,
        reasoning(20) + "!" * 64,
        "\ufffd" * 20,
        "<unk>" * 8,
        "<|endoftext|>" * 5,
        "[PAD] " * 16,
    ],
    ids=lambda text: f"{text[-8:]!a}-{len(text)}",
)
def test_the_tokens_of_broken_logits_are_a_loop_however_the_response_ended(text, cut_off):
    assert is_loop(text, cut_off)


@pytest.mark.parametrize(
    "text",
    [
        " the" * 16,
        "G" * 31,
        "的" * 32,
        "ing" * 32,
        "Okay, " * 40,
        "I do not know. " * 9,
        "First add the two numbers, and then take the sum" + " of" * 40,
        "0" * 256,
    ],
    ids=lambda text: ascii(text[-8:]),
)
def test_a_short_token_up_to_a_small_limit_is_a_loop_unless_the_model_stopped_by_itself(text):
    assert [is_loop(text, cut_off) for cut_off in (True, None, False)] == [True, True, False]


def test_a_few_tokens_are_enough_at_a_known_limit():
    assert is_loop("!" * 8, cut_off=True)
    assert is_loop("DOG DOG DOG DOG DO", cut_off=True)


@pytest.mark.parametrize("cut_off", [True, False, None])
@pytest.mark.parametrize(
    "text",
    ["1000000", "AAA", "--------", "hahaha", "!!!", "Yes!!!!!!!!!!", "0.3333333333333333", "[0, 0, 0, 0, 0, 0, 0, 0"],
)
def test_an_honest_short_answer_is_no_loop(text, cut_off):
    assert not is_loop(text, cut_off)


@pytest.mark.parametrize("cut_off", [False, None])
@pytest.mark.parametrize(
    "text",
    [
        "1" + "0" * 300,
        "0" * 64,
        "-" * 80,
        "Results\n" + "═" * 60,
        "Name: " + "_" * 40,
        "|" + "---|" * 30,
        "ha" * 12,
        "0 0 0 0\n" * 30,
        ", ".join(["1"] * 100),
        ", ".join(["True"] * 50),
        ", ".join(["red"] * 20),
        " ".join("A" * 50),
        "yes\n" * 40,
        ". . . . .\n" * 20,
        "(" * 40 + ")" * 40,
        "</div>" * 20,
        "The padding is SGVsbG8gd29ybGQ" + "A" * 40,
    ],
    ids=lambda text: ascii(text[-8:]),
)
def test_rules_numbers_and_lists_of_equal_values_are_no_loops(text, cut_off):
    assert not is_loop(text, cut_off)


def test_a_few_repeats_are_a_loop_only_if_the_response_was_cut_off():
    assert is_loop("DOG " * 10, cut_off=True)
    assert not is_loop("DOG " * 10, cut_off=False)
    assert not is_loop("", cut_off=True)
    assert not is_loop(" " * 500, cut_off=False)


def test_a_loop_is_found_in_any_turn_of_an_episode():
    turns = [reasoning(3) for _ in range(200)]
    assert not has_loop(turns)
    assert not has_loop([])
    assert has_loop([*turns[:50], SENTENCES["English"] * 50, *turns[50:]], cut_off=False)
    # Reasoning that was cut off is followed by an empty message.
    assert has_loop([NEVER_ENDING["a counter"], ""], cut_off=True)


def test_repeated_tool_calls():
    work = [("read", n, "ok") for n in range(20)]
    assert repeats_calls([*work, *[("ls", ".", "a b")] * 6, *work])
    assert repeats_calls([("open", "a", "no"), ("close", "a", "no")] * 6)
    assert not repeats_calls([*work, *[("test", "", "failed")] * 3])
    assert not repeats_calls([("status", "job", f"{percent}% done") for percent in range(50)])
    assert not repeats_calls([call for edit in work for call in (edit, ("test", "", "failed"))])
