"""The estimators, for rewards that are written as one list for each task."""

import numpy as np

from nelcraft.stats import difference, rewards
from nelcraft.stats.rewards import Rewards, Weighting
from nelcraft.stats.verdict import Evidence, Rule, decide


def _on_lists(estimator, sides):
    return lambda *given: estimator(*map(Rewards.of, given[:sides]), *given[sides:])


mean_reward = _on_lists(rewards.mean_reward, 1)
compare_rewards = _on_lists(difference.compare_rewards, 2)
paired_difference = _on_lists(difference.paired_difference, 2)
noise_share = _on_lists(difference.noise_share, 2)


def weighting(weights=None, groups=None, clusters=None):
    labels = (each and np.unique(list(each), return_inverse=True)[1] for each in (groups, clusters))
    return Weighting(weights and np.array(weights, float), *labels)


def verdict_on(*gains, margin, cap=None):
    return decide([Evidence(gain=gain) for gain in gains], Rule(margin, cap)).overall.verdict


def judge(gain, margin):
    return verdict_on(gain, margin=margin)
