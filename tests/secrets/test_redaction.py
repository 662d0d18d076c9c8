import base64
import html
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nelcraft.base.redaction import MASK, redact
from nelcraft.base.wording import excerpt

KEY = 'Zq81mW/7hTc+40pLx&9"dVb2Ke6Ry=='


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "form",
    [
        KEY,
        json.dumps(KEY)[1:-1],
        json.dumps(KEY)[1:-1].replace("/", "\\/"),
        json.dumps(json.dumps(KEY)[1:-1])[1:-1],
        quote(KEY, safe=""),
        html.escape(KEY),
        base64.b64encode(KEY.encode()).decode().rstrip("="),
        KEY[:14],
        KEY[5:20],
        KEY[-13:],
    ],
)
def test_a_key_is_masked_in_each_form(form, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", KEY)
    assert redact(f"refused ({form}), sorry") == f"refused ({MASK}), sorry"


@pytest.mark.parametrize(
    ("shown", "masked"),
    [
        (KEY[:-4] + "****", MASK + "****"),
        (KEY[:6] + "*" * 20 + KEY[-4:], MASK + "*" * 20 + MASK),
        (KEY[:5] + "..." + KEY[-5:], f"{MASK}...{MASK}"),
    ],
)
def test_the_visible_ends_of_a_partly_masked_key_go_too(shown, masked):
    assert redact(f"wrong key {shown}!", [KEY]) == f"wrong key {masked}!"


@pytest.mark.parametrize("value", ["first1key,second2key", "first1key, second2key", '["first1key", "second2key"]'])
def test_each_member_of_a_list_is_a_key(value, monkeypatch):
    monkeypatch.setenv("TAVILY_API_KEY", value)
    assert redact("second2key is over its limit") == f"{MASK} is over its limit"


def test_the_keys_of_the_env_file_are_known_even_if_shadowed_or_beside_a_faulty_line(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "exported-one")
    lines = ["\ufeffJUDGE_API_KEY=from-the-file", "not a line", "export HF_TOKEN='quoted-token'", "MODEL=acme-30b-fp8"]
    (tmp_path / ".env").write_text("\r\n".join(lines))
    assert redact("exported-one from-the-file quoted-token acme-30b-fp8") == f"{MASK} {MASK} {MASK} acme-30b-fp8"


def test_ordinary_text_is_left_alone(tmp_path, monkeypatch):
    (tmp_path / ".env").mkdir()
    monkeypatch.setenv("POLICY_API_KEY", "dummy")
    monkeypatch.setenv("SSH_KEY", str(tmp_path))
    monkeypatch.setenv("JUDGE_API_KEY", "placeholder-until-we-get-the-real-one")
    text = f"a dummy in {tmp_path} is a placeholder-until then"
    assert redact(text) == text


@given(
    key=st.text("abcXYZ0123456789/+=_-", min_size=20, max_size=60),
    padding=st.integers(0, 200),
)
def test_cutting_a_message_never_shows_the_start_of_a_key(key, padding):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUDGE_API_KEY", key)
        assert key[:4] not in excerpt("~" * padding + key + " was refused")
