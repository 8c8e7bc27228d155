"""Narrow state solves what f32 state solves, on the problems that `./dev bench quality` prints."""

import pytest

from benchmarks.hard_problems import NARROW, PROBLEMS, figure

LOSSES = [(title, rule) for title, p in PROBLEMS.items() if not p.ratios for rule in p.rules]
DISTANCES = [(title, rule) for title, p in PROBLEMS.items() if p.ratios for rule in p.rules]


@pytest.mark.parametrize("bits", [32, *NARROW])
@pytest.mark.parametrize(("title", "rule"), LOSSES)
def test_every_width_converges(title, rule, bits):
    assert figure(title, rule, bits) < 1e-6


@pytest.mark.parametrize("bits", NARROW)
@pytest.mark.parametrize(("title", "rule"), DISTANCES)
def test_weights_move_about_as_far_as_with_f32_state(title, rule, bits):
    low, high = PROBLEMS[title].ratios
    assert low <= figure(title, rule, bits) / figure(title, rule, 32) <= high


@pytest.mark.parametrize("seed", range(1, 9))
def test_steps_stay_short_where_gradients_pause_whatever_the_random_bits(seed):
    title = "Gradients that pause"
    problem = PROBLEMS[title]
    longest = problem.run("adam", 4, seed=seed, **problem.rules["adam"])
    assert longest / figure(title, "adam", 32) <= problem.ratios[1]
