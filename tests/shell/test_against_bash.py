"""The tracing analysis against real bash, on generated scripts."""

import random
import re
import subprocess

from nelcraft.config.text import Scalar, SourceFile, Text
from nelcraft.launcher.lint.repairs import edited, pause_tracing
from nelcraft.launcher.lint.shell.interpreter import Interpreter
from nelcraft.launcher.lint.shell.state import ShellState, secret_mark

SECRET = "s3cr3t-v4lu3"
SCRIPTS = 300
REPAIRS = 100
WORDS = [
    *('"$K"', "$K", '"a${K}b"', '"${K:-x}"', '"${K#x}"', '"${U:-$K}"', '"${K:+set}"', '"${#K}"', "'$K'", "\\$K"),
    *('"$a"', "$b", '"${a:-$b}"', '"$@"', '"$1"', '"${list[@]}"', '"${!name}"', '"$(echo "$a")"', "`echo $b`"),
    *('"$(cat <<<"$K")"', '"$(cat file)"', '"$(<file)"', "plain", "plain", '""', '"$(printenv K)"'),
]
SIMPLE = [
    *("set -x", "set -x", "set -x", "set +x", "set +x", "set -o xtrace", "set +o xtrace", "set -fx", "set -"),
    *("{ set +x; } 2>/dev/null", "shopt -so xtrace", "export SHELLOPTS", "name=K", "name=a", "unset a", "shift"),
    *(": W", "true W W", "a=W", "b=W", "a+=W", "export a=W", "declare b=W", "c=W true", "set -- W W", "list=(W W)"),
    *("list+=(W)", "[ -n W ]", "[[ W == x ]]", "test -z W", "echo W", "echo W >/dev/null", "echo W >&2", "f W", "f"),
    *("echo W >file", "echo W >>file", "cat file", "echo W | cat", "echo W | wc -c", "cat <<<W", "read -r a <<<W"),
    *("printf '%s\\n' W", "printf -v b %s W", "cat <<E\n  $a\nE", "cat >file <<E\n$K\nE", "cat <<'E'\n$K\nE"),
    *(
        "eval ': $b'",
        'eval "a=$K"',
        "trap ': $a' EXIT",
        "env",
        "env | grep ^PATH",
        "declare -p a",
        "true 2>/dev/null W",
    ),
    *("bash -xc ': $a'", "bash -c ': \"$1\"' - W", "bash -xc ': \"$1\"' - W", "cat <(echo W)", "true W &\nwait"),
]
COMPOUND = [
    *("(\nB\n)", "{\nB\n}", "{\nB\n} 2>/dev/null", "{\nB\n} >/dev/null", "{\nB\n} | cat", "b=$(\nB\n)"),
    *("if C; then\nB\nfi", "if C; then\nB\nelse\nB\nfi", "if C; then\nB\nelif C; then\nB\nfi"),
    *("C && {\nB\n}", "C || {\nB\n}", "for b in W W; do\nB\ndone", "for i in 1 2; do\nB\nC && break\nB\ndone"),
    *("case W in plain)\nB\n;; *)\nB\n;; esac", "while read -r a; do\nB\ndone <<<W", "C && exit"),
    *("g() {\nB\nC && return\nB\n}\ng W", "g() {\nlocal a=W\nB\n}\ng", "g() {\nlocal -\nB\n}\ng"),
]
CONDITIONS = ["[ -e / ]", "[ -e /absent ]", "true", "false", '[ -z "$a" ]', '[ "$b" = plain ]', '! [ -n "$a" ]']


def generated(rng, depth=0):
    def filled(pattern):
        slots = {"W": lambda: rng.choice(WORDS), "C": lambda: rng.choice(CONDITIONS), "B": lambda: generated(rng, 1)}
        return re.sub(r"\b[WCB]\b", lambda slot: slots[slot[0]](), pattern)

    count = rng.randint(1, 2) if depth else rng.randint(3, 7)
    return "\n".join(filled(rng.choice(SIMPLE if depth or rng.random() < 0.65 else COMPOUND)) for _ in range(count))


def followed(script):
    text = Text.written(Scalar(SourceFile("script", script), 0, len(script), value=script))
    shell = Interpreter(ShellState.of({"K": text.stand_in(secret_mark("K"))}))
    shell.run_to_exit(text)
    return shell.effects


def bash(script, folder):
    environment = {"K": SECRET, "PATH": "/usr/bin:/bin"}
    return subprocess.run(["bash", "-c", script], cwd=folder, env=environment, input=b"", capture_output=True)


def test_whatever_bash_prints_is_reported(tmp_path):
    rng = random.Random(1)
    missed, printed, quiet, false_alarms, unchecked = [], 0, 0, 0, 0
    for _ in range(SCRIPTS):
        script = f'a=; b=; name=b; : >file; f() {{ : "$1"; }}\n{generated(rng)}\n'
        done = bash(script, tmp_path)
        effects = followed(script)
        unchecked += bool(effects.unchecked)
        if SECRET.encode() in done.stdout + done.stderr:
            printed += 1
            missed += [] if effects.leaks or effects.unchecked else [script]
        else:
            quiet += 1
            false_alarms += bool(effects.leaks)
    assert not missed, "\n-----\n".join(missed[:5])
    # Reporting everything, or giving up on everything, must not pass. A path that bash did not take may still leak.
    assert min(printed, quiet) > SCRIPTS / 10
    assert false_alarms < quiet / 10
    assert unchecked < SCRIPTS / 20


def test_a_repaired_trace_hides_the_secret_and_changes_nothing_else(tmp_path):
    rng, repaired = random.Random(2), 0
    for _ in range(REPAIRS):
        script = f"a=; b=; name=b; : >file; f() {{ : ; }}\nset -x\n{generated(rng)}\n"
        leaks = followed(script).leaks
        repairs = {pause_tracing(leak, leaks) for leak in leaks if leak.tracing_from}
        fixed = edited(script, {edit for repair in repairs for edit in repair})
        if fixed == script or followed(fixed).leaks:
            continue
        repaired += 1
        before, after = (bash(text, tmp_path) for text in (script, fixed))
        assert SECRET.encode() not in after.stdout + after.stderr, fixed
        assert (after.returncode, after.stdout) == (before.returncode, before.stdout), fixed
    assert repaired > REPAIRS / 10
