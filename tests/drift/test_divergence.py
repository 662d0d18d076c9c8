import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nelcraft.drift.divergence import kl_lower_bound

LOGITS = st.lists(st.floats(-12, 12), min_size=12, max_size=12)


def normalized(logits):
    total = math.log(sum(map(math.exp, logits)))
    return {token: logit - total for token, logit in enumerate(logits)}


def top(listed, count):
    return dict(sorted(listed.items(), key=lambda entry: -entry[1])[:count])


def exact_kl(p, q):
    return sum(math.exp(p[token]) * (p[token] - q[token]) for token in p)


@given(LOGITS, LOGITS, st.integers(1, 12), st.integers(1, 12))
def test_the_bound_never_exceeds_the_divergence_and_reaches_it_with_whole_lists(first, second, listed, also_listed):
    p, q = normalized(first), normalized(second)
    assert kl_lower_bound(top(p, listed), top(q, also_listed)) <= exact_kl(p, q) + 1e-6
    assert kl_lower_bound(p, q) == pytest.approx(exact_kl(p, q), abs=1e-6)
    assert kl_lower_bound(top(p, listed), top(p, also_listed)) == pytest.approx(0, abs=1e-6)


def test_models_with_no_likely_token_in_common_are_far_apart():
    p = normalized([-token / 2 for token in range(200)])
    q = normalized([token / 2 for token in range(200)])
    assert kl_lower_bound(top(p, 20), top(q, 20)) > 5


def test_a_model_that_spreads_its_probability_evenly_is_far_from_a_confident_one():
    p, q = normalized([-token for token in range(1000)]), normalized([token * 1e-6 for token in range(1000)])
    assert kl_lower_bound(top(p, 20), top(q, 20)) == pytest.approx(exact_kl(p, q), rel=0.01)
