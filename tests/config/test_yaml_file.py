import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from nelcraft.base.errors import NelcraftError
from nelcraft.config.yaml_file import compose_yaml, dump_yaml, load_yaml


@pytest.mark.parametrize(
    "written",
    [
        "é one\n  two X",
        "'it''s\n\n  X'",
        '"a\\tb \\u00e9\\"\\\n  \\\\ X"',
        ">-  # X is not here\n  one\n\n    two\n  X",
        "&anchor !!str |2+\n    one\n  😀 X\n",
    ],
)
def test_a_character_is_found_in_every_style_of_scalar(written):
    text = f"première: 1\nkey: {written}\n"
    value = compose_yaml(text, "file").get("key").text
    _, line, column = value.at(value.index("X"))
    lines_before = text[: text.rindex("X")].split("\n")
    assert (line, column) == (len(lines_before), len(lines_before[-1]) + 1)


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(st.text() | st.sampled_from(["1e5", "4:00:00", "no", "null", "2025-01-01", "a: b", "???", "a\x85b"]))
def test_a_dumped_text_is_read_back_as_that_text(text):
    assert compose_yaml(dump_yaml({"key": text}), "file").plain() == {"key": text}


def test_a_span_counts_characters_and_includes_the_quotes():
    text = "é: '???'  # kept\n"
    assert text[slice(*compose_yaml(text, "file").get("é").span)] == "'???'"


def test_scalars_mean_what_they_mean_to_the_launcher(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {p: 1e-5, day: 2025-01-01}\nb: {<<: *a, p: 4:00}\n")
    assert load_yaml(tmp_path / "a.yaml") == {
        "a": {"p": 1e-5, "day": "2025-01-01"},
        "b": {"p": 240, "day": "2025-01-01"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2\n", "a.yaml:2:1: the key `a` is already set at line 1"),
        ("a: 1\n\tb: 2\n", "a.yaml:2:1: this is not valid YAML"),
        ("a: {{b}}\n", "quote a value that starts with"),
        ("a: !!python/name:os.system\n", "not valid YAML"),
        ("a: !!int many\n", "does not fit its type"),
        ("a: \x00\n", "not valid YAML"),
        ("a: 1\n---\nb: 2\n", "single document"),
    ],
)
def test_bad_yaml_names_its_cause(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(NelcraftError, match=message):
        load_yaml(tmp_path / "a.yaml")
