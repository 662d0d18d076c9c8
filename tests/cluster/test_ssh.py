"""`run_script` on this machine. The test cluster shows the same over real ssh."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nelcraft.base.errors import NelcraftError
from nelcraft.launcher.ssh import Login, Unreachable, run_script

ARGUMENT = st.text(st.sampled_from("a é'\"\\$`;*!#{}()-\n\t"), max_size=12)


@given(st.lists(ARGUMENT, max_size=4))
def test_arguments_arrive_as_they_were_given(arguments):
    done = run_script(None, 'for argument; do printf "%s\\0" "$argument"; done', *arguments)
    assert done.stdout.split("\0")[:-1] == arguments


def test_the_scripts_own_failure_is_returned_and_it_cannot_read_itself():
    done = run_script(None, "cat\necho out\necho err >&2\nexit 7")
    assert (done.returncode, done.stdout, done.stderr) == (7, "out\n", "err\n")


def test_a_script_that_hangs_is_given_up():
    with pytest.raises(Unreachable, match=r"did not answer within 0\.2 s"):
        run_script(None, "exec sleep 30", timeout=0.2)


def test_a_missing_ssh_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unreachable, match="ssh is not installed"):
        run_script(Login("me", "localhost"), "true")


@pytest.mark.parametrize(("user", "host"), [("-oX=y", "login"), ("me", "-F"), ("me", "two words"), ("", "login")])
def test_a_login_cannot_pass_for_an_option(user, host):
    with pytest.raises(NelcraftError, match="is not a valid ssh login"):
        Login(user, host)
