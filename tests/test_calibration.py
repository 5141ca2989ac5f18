"""The checks that other tests rely on can fail."""

import ast
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from tests.calibration import RISK, assert_covers, assert_not_too_scattered


def passes(check, *arguments):
    try:
        check(*arguments)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize("runs", [10, 60, 400])
def test_the_limit_is_the_strictest_that_a_calibrated_interval_meets(runs):
    fewest = min(hits for hits in range(runs + 1) if passes(assert_covers, np.arange(runs) < hits, 0.95))
    assert stats.binom.cdf(fewest - 1, runs, 0.95) <= RISK <= stats.binom.cdf(fewest, runs, 0.95)


def test_too_few_runs_and_errors_that_are_too_small_or_nan_fail():
    scores = np.random.default_rng(0).standard_normal(200)
    assert not passes(assert_covers, [True, True])
    for factor, expected in (1, True), (1.5, False), (np.nan, False):
        assert passes(assert_covers, abs(factor * scores) < 2) == expected
        assert passes(assert_not_too_scattered, factor * scores) == expected


@pytest.mark.parametrize(("first", "expected"), [(1.0, True), (np.nan, False)])
def test_equal_values_must_not_all_be_nan(first, expected):
    values = np.array([first, np.nan])
    ds = xr.Dataset({"energy": ("beta", values), "status": ("beta", [4, 4])}, {"beta": [0.1, 0.2]})
    assert passes(np.testing.assert_allclose, values, values) == expected
    assert passes(np.testing.assert_equal, {"energy": values}, {"energy": values}) == expected
    assert passes(xr.testing.assert_identical, ds, ds) == expected


def passes_on_nan(assertion):
    """Whether an assertion has the form `not a > b` or `not (a > b).any()`. Every comparison with NaN is false."""
    match assertion.test:
        case ast.UnaryOp(ast.Not(), ast.Compare() as comparison):
            pass
        case ast.UnaryOp(ast.Not(), ast.Call(ast.Attribute(ast.Compare() as comparison, "any"))):
            pass
        case ast.UnaryOp(ast.Not(), ast.Call(ast.Attribute(attr="any"), [ast.Compare() as comparison])):
            pass
        case _:
            return False
    return any(isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for operator in comparison.ops)


def test_no_assertion_negates_an_inequality():
    examples = ast.parse("assert not a > b\nassert not (a > b).any()\nassert not np.any(a < b)\nassert a <= b").body
    assert [passes_on_nan(example) for example in examples] == [True, True, True, False]
    for path in Path(__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            assert not (isinstance(node, ast.Assert) and passes_on_nan(node)), f"{path}:{node.lineno}"
