"""A key that only its place gives away: in a URL, a header or a cookie that a harness recorded."""

import base64
import json
import random
import string
import time
from dataclasses import dataclass
from urllib.parse import quote

import pytest

from nelcraft.base import redaction
from nelcraft.base.documents import Document
from nelcraft.base.redaction import MASK, redact
from nelcraft.model.settings import recorded
from nelcraft.report.encoding import as_json
from tests.support import harness_runs as runs
from tests.support.command import nelcraft
from tests.support.gym_runs import said, write_json, write_lines, write_run

KEY, OTHER = "Zq7MADEUP83kdLw0912pxQv55Tt", "9f3c1a7be2d04c58a6b1e0f7d2c9a413"
HOST = "gateway.invalid/v1"
URLS = [
    *(f"https://{HOST}?{name}=KEY" for name in ("key", "api-key", "apiKey", "access_token", "code", "k", "api%5Fkey")),
    f"https://{HOST}?api-version=2024-06-01&subscription-key=KEY&n=1",
    f"https://{HOST}?X-Amz-Credential=KEY%2F20260301%2Fs3&X-Amz-Expires=60&X-Amz-Signature=KEY",
    f"https://{HOST}?sv=2024-01-01&sig=ab%2BKEY%3D",
    f"https://{HOST}?next=" + quote(f"https://{HOST}?key=KEY", safe=""),
    f"https://{HOST}?KEY",
    f"https://{HOST}#access_token=KEY",
    f"https://{HOST}#KEY",
    *(f"https://{user}@{HOST}" for user in ("KEY", "KEY:", "me:KEY", ":KEY", "KEY:x-oauth-basic", "me:a/b@KEY")),
    f"https://me@acme.invalid:KEY@{HOST}",
]
HEADERS = [
    *(("Authorization", f"{scheme}KEY") for scheme in ("", "Bearer ", "bearer ", "Basic ", "Token ", "Api-Key ")),
    ("Authorization", 'Digest username="me", response="KEY"'),
    ("Authorization", "AWS4-HMAC-SHA256 Credential=me/20260301, SignedHeaders=host, Signature=KEY"),
    *((name, "KEY") for name in ("x-api-key", "api-key", "Ocp-Apim-Subscription-Key", "X-Acme-Gate")),
    ("Cookie", "theme=dark; acme=KEY; lang=en"),
    ("Set-Cookie", "sid=KEY; Path=/"),
]
TEXTS = [
    *URLS,
    *(quote(url, safe="") for url in URLS[:2]),
    *(f"{name}: {value}" for name, value in HEADERS),
    *(repr({name: value}) for name, value in HEADERS),
    *(json.dumps([[name, value]]) for name, value in HEADERS),
    "Max retries exceeded with url: /v1/chat?key=KEY (Caused by a timeout)",
    "headers={'Accept': '*/*', 'Tenant': 'KEY'}",
    "headers=<CIMultiDictProxy('Host': 'h', 'Tenant': 'KEY')>",
    "headers=[(b'host', b'h'), (b'tenant', b'KEY')]",
    "cookies={'acme': 'KEY'}",
    "model=acme,api_key=KEY,timeout=5",
    "vllm serve acme --api-key KEY --port 1",
    "Incorrect API key provided: KEY. See your account.",
]
SETTINGS = [
    *({"endpoint": url} for url in URLS),
    *({"extra_headers": {name: value}} for name, value in [*HEADERS, ("Tenant", "KEY")]),
    *({"default_headers": form} for form in ([["Tenant", "KEY"]], ["Tenant: KEY"], '{"Tenant": "KEY"}')),
    {"http_headers": [{"name": "Tenant", "value": "KEY"}]},
    {"header": "{'Tenant': 'KEY'}"},
    {"client": {"cookies": {"acme": "KEY"}, "auth": ["me", "KEY"]}},
    *({"default_query": form} for form in ({"k": "KEY"}, '{"k": "KEY"}', "{'k': 'KEY'}")),
    {"accessToken": "KEY", "aws_access_key_id": "KEY", "session_id": "KEY"},
]
NESTED = [
    {"client_args": json.dumps({"timeout": 5, "headers": {"Tenant": "KEY"}})},
    {"fallbacks": [{"model": "acme", "api_key": "KEY", "headers": {"Tenant": "KEY"}}]},
    {"options": [["x-api-key", "KEY"]]},
    {"arguments": ["--api-key", "KEY"]},
    {"flags": "--api-key KEY --port 1"},
    {"model_args": f"model=acme,base_url=https://{HOST}?key=KEY,api_key=KEY"},
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(redaction, "_remembered", set())


def filled(value, key):
    return json.loads(json.dumps(value).replace("KEY", key))


def shows(text, key):
    return any(key[at : at + 8] in text for at in range(len(key) - 7))


@pytest.mark.parametrize("text", TEXTS)
def test_a_key_is_masked_by_its_place(text):
    for key in (KEY, OTHER, "3f2b8c1e-7a4d-4e9b-b6c2-5d8e1f0a9c37"):
        written = filled(text, key)
        for form in (written, json.dumps(written), json.dumps(written).replace("/", "\\/"), f"failed ({written})."):
            masked = redact(form)
            assert not shows(masked, key), masked
            assert redact(masked) == masked


def test_keys_of_any_alphabet_are_masked():
    rng = random.Random(0)
    for _ in range(200):
        raw = rng.randbytes(24)
        letters = "".join(rng.choices(string.ascii_letters, k=32))
        for key in (raw.hex(), base64.urlsafe_b64encode(raw).decode(), base64.b64encode(raw).decode(), letters):
            for text in (f"https://{HOST}?key=KEY", "Authorization: Basic KEY", "Cookie: a=KEY", "x-api-key: KEY"):
                assert not shows(redact(filled(text, key)), key)


@pytest.mark.parametrize(
    "text", [f"https://{HOST}?token=KEY", f"https://KEY@{HOST}", "api-key: KEY", "Authorization: Token KEY"]
)
@pytest.mark.parametrize("key", ["hunter22", "made-up-secret-value"])
def test_a_key_that_somebody_chose_is_masked_where_nothing_else_can_stand(text, key):
    assert redact(filled(text, key)) == filled(text, MASK)


@pytest.mark.parametrize(
    "text",
    [
        f"https://{HOST}?api-version=2024-02-15-preview&model=Qwen3-235B-A22B-Instruct-2507&limit=100#results",
        f"https://{HOST}?revision={OTHER}&q=what+is+the+capital+of+france",
        f"ssh://git@{HOST} and docker://ubuntu:24.04@sha256:{OTHER} and http://localhost:8000/users/@someone",
        "Write to me@acme.invalid. What is x? #1 says y=2; z=3.",
        "Authorization: required by the administrator. The secret: patience. Cookie: flour, sugar and butter.",
        "The answer key: 1234567890123, and the token: internationalization",
        "sorted(rows, key=operator.itemgetter(1)); client = Client(api_key=args.openai_api_key)",
        "JUDGE_API_KEY: host:JUDGE_API_KEY, api_key=$JUDGE_API_KEY, api_key_name: POLICY_API_KEY_2",
        f"cache_key={OTHER} eos_token=<|endoftext|> x-request-id: {OTHER} max_tokens=32768",
        "headers = {'Content-Type': 'application/json', 'User-Agent': 'python-requests/2.32'}",
    ],
)
def test_ordinary_text_stays(text):
    assert redact(text) == text
    assert recorded({"prompt": text})["prompt"].value == text


@pytest.mark.parametrize("setting", SETTINGS + NESTED, ids=json.dumps)
def test_settings_that_differ_only_in_a_key_are_equal(setting):
    ours, theirs = (recorded(filled(setting, key)) for key in (KEY, OTHER))
    assert ours == theirs
    assert not shows(repr(ours), KEY)


def test_a_setting_with_a_key_equals_one_without():
    signed = f"https://me:{KEY}@{HOST}?se=2026-03-01&sig={KEY}"
    assert recorded({"url": signed, "headers": {"Tenant": KEY, "X-Key": "abc"}}) == recorded({"url": f"https://{HOST}"})


@pytest.mark.parametrize(
    "setting",
    [
        {"url": f"https://{HOST}?api-version=VALUE&key={KEY}"},
        {"url": f"https://{HOST}?split=VALUE"},
        {"extra_headers": {"anthropic-beta": "VALUE", "x-api-key": KEY}},
        {"extra_headers": {"X-Thinking-Level": "VALUE", "Cookie": f"a={KEY}"}},
        {"http_headers": [{"name": "X-Model", "value": "VALUE"}]},
        {"header": "Question: answer in VALUE words"},
        {"table_headers": ["VALUE", "total"]},
        {"client_args": json.dumps({"top_k": "VALUE", "api_key": KEY})},
    ],
)
def test_what_stands_beside_a_key_is_still_compared(setting):
    ours, theirs = (recorded(json.loads(json.dumps(setting).replace("VALUE", value))) for value in "12")
    assert ours != theirs


def test_harmless_settings_are_kept():
    harmless = {
        **dict.fromkeys(("max_tokens", "max_gen_toks", "max_new_tokens", "prefix_token_id", "num_passes"), "32768"),
        **dict.fromkeys(("tokenizer", "pretrained"), "RedHatAI/Qwen3-235B-A22B-quantized.w4a16"),
        **dict.fromkeys(("eos_token", "think_end_token", "pad_token"), "<|im_end|>"),
        **dict.fromkeys(("revision", "tokenizer_revision", "cache_key", "system_instruction_sha"), OTHER),
        "add_bos_token": "true",
        "stop": '["Question:", "</s>"]',
    }
    assert {name: each.value for name, each in recorded(harmless).items()} == harmless
    assert redact(repr(harmless)) == repr(harmless)


@pytest.mark.parametrize("setting", SETTINGS + NESTED, ids=json.dumps)
def test_a_recorded_key_is_masked_where_it_is_repeated_without_a_label(setting):
    error = f"no account for {KEY}"
    assert redact(error) == error
    recorded(filled(setting, KEY))
    assert not shows(redact(error), KEY)


@pytest.mark.parametrize("text", [f"https://{HOST}?key=KEY", "Cookie: a=KEY; Path=/v1/completions", "https://u:KEY@h"])
@pytest.mark.parametrize("key", ["opensesame", "my_little_secret"])
def test_even_a_word_is_masked_in_a_url_or_a_cookie(text, key):
    assert redact(filled(text, key)) == filled(text, MASK)


def test_escaping_for_json_does_not_hide_a_key():
    @dataclass(frozen=True)
    class Quoted(Document):
        lines: tuple[str, ...] = (f"sent\nX-Gate: {KEY}", f"sent\nsk-{OTHER}")

    assert json.loads(as_json(Quoted()))["lines"] == [f"sent\nX-Gate: {MASK}", f"sent\n{MASK}"]


@pytest.mark.parametrize(
    "unit", ["://a:", "://a:b@", "?a", "/?#", "key=", "cookie: a=b; ", "headers={", "%3A%2F", "auth: Digest a=", "\\"]
)
def test_repetitive_text_is_searched_quickly(unit):
    started = time.process_time()
    redact("@ " + unit * (100_000 // len(unit)))
    assert time.process_time() - started < 3


def lm_eval(folder, name, settings, text, scores):
    rows = [runs.lm_eval_row(at, f"{at} {text}", text, acc=score) for at, score in enumerate(scores)]
    config = {"model": "api", "model_args": {"model": name} | settings}
    return runs.write_lm_eval(folder, {"sums": rows}, config=config)


def lm_eval_as_typed(folder, name, settings, text, scores):
    given = {"model": name} | settings
    typed = ",".join(f"{key}={each if isinstance(each, str) else json.dumps(each)}" for key, each in given.items())
    return runs.write_lm_eval(folder, {"sums": runs.lm_eval_rows(scores)}, config={"model": "api", "model_args": typed})


def inspect(folder, name, settings, text, scores):
    samples = [runs.inspect_sample(at, f"{at} {text}", score) for at, score in enumerate(scores)]
    samples[0]["error"] = {"message": text}
    header = runs.inspect_header(samples, model=name, model_args=settings, model_generate_config=settings)
    return runs.write_inspect(folder / "2026-03-01T10-00-00_sums.json", header, samples)


def tau2(folder, name, settings, text, scores):
    dialogues = [runs.tau2_dialogue(str(at), 0, score, {"content": text}) for at, score in enumerate(scores)]
    model = {"llm": name, "llm_args": settings}
    return runs.write_tau2(folder, dialogues, agent_info=model, user_info=model)


def gym(folder, name, settings, text, scores):
    rows = [{"reward": score, "response": {"model": name, "output": [said(text)]}} for score in scores]
    write_run(folder, [*rows[:-1], {"_ng_failure_class": "agent_run_error", "error_message": text}])
    config = {"config": {"params": {"extra": settings}}, "target": {"api_endpoint": {"model_id": name}}}
    return write_json(folder, "run_config.yml", config)


def table(folder, name, settings, text, scores):
    shared = {"model": name, "judge": name, "response": text, "error": None}
    rows = [{"id": f"{at} {URLS[0]}", "question": text, "score": score} | shared for at, score in enumerate(scores)]
    return write_lines(folder / "rows.jsonl", filled(rows, KEY))


def nemo_skills(folder, name, settings, text, scores):
    rows = [{"problem": f"{at} {text}", "generation": text, "symbolic_correct": bool(s)} for at, s in enumerate(scores)]
    return runs.write_nemo_skills(folder, "aime25", [rows], None)


def simple_evals(folder, name, settings, text, scores):
    return runs.write_simple_evals(folder, [(f"{at} {text}", text, score, 5) for at, score in enumerate(scores)])


MODEL_NAMES = [URLS[0], f"https://KEY@{HOST}", f"https://acme-inference-gateway-user:KEY@{HOST}"]


@pytest.mark.parametrize(
    ("write", "name"),
    [(write, name) for write in (lm_eval, lm_eval_as_typed, inspect, tau2, gym, table) for name in MODEL_NAMES]
    # These two record no model.
    + [(nemo_skills, ""), (simple_evals, "")],
)
def test_no_command_shows_a_recorded_key(tmp_path, write, name):
    settings = {f"s{at}_{key}": value for at, each in enumerate(SETTINGS + NESTED) for key, value in each.items()}
    settings = {key: value for key, value in settings.items() if "header" not in key} | {
        "extra_headers": {"Accept": "*/*", "Tenant": "KEY==", "Cookie": "a=1; b=KEY"}
    }
    text = filled("\n".join([f"https://KEY@{HOST}", *TEXTS]), KEY)
    ours = write(tmp_path / "a", "acme", {}, text, [1] * 12)
    theirs = write(tmp_path / "b", filled(name, KEY), filled(settings, KEY), text, [0, 1] * 6)
    shown = []
    for words in (("score", theirs), ("check", theirs), ("compare", ours, theirs, "--output-dir", "reports")):
        results = [nelcraft(*words, "--format", form) for form in ("text", "json")]
        assert words[0] == "check" or all(result.exit_code != 2 for result in results), results[0].output
        shown += [result.output for result in results]
    reports = [path.read_text() for path in (tmp_path / "reports").iterdir()]
    assert len(reports) == 4
    assert [line for text in shown + reports for line in text.splitlines() if shows(line, KEY)] == []
