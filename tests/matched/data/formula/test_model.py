"""Formulas against R's clogit. The NumPy reference fits them, so nothing here compiles."""

import numpy as np
import pandas as pd
import pytest

from rrjax import MatchedData, RrjaxWarning
from rrjax.errors import DataError
from rrjax.matched.data.new_rows import read_new_rows
from rrjax.reference.matched_mle import full_mle
from tests.matched.support import DATA, answers, quietly, reference_sets

FRAME = pd.read_csv(DATA / "formulas" / "data.csv")
USABLE = FRAME[FRAME["set"] > 3]
R = answers("formulas/clogit.json")


def build(terms, frame=FRAME, **options):
    frame = frame[["y", "set", "x", "g", "age", "sex"]] if terms == "." else frame
    return quietly(MatchedData.from_formula, f"y ~ strata(set) + {terms}", frame, **options)


def assert_fits_as(data, model):
    fit = full_mle(reference_sets(data))
    assert fit.log_likelihood == pytest.approx(R[model]["log_likelihood"], abs=1e-6)
    wanted = [value for value in R[model]["coef"] if value is not None]
    np.testing.assert_allclose(fit.coefficients / data.scale, wanted, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("model", R)
def test_a_formula_means_what_it_does_in_r(model):
    data = build(model)
    assert_fits_as(data, model)
    assert ("No estimate" in repr(data)) >= (None in R[model]["coef"])


@pytest.mark.parametrize(
    ("ours", "model"),
    [
        ('Q("pm2.5") + np.log(Q("z"))', "`pm2.5` + log(`z`)"),
        ("x + {x ** 2} + I(-np.power(x, 3))", "x + I(x^2) + I(-x^3)"),
        ("C(k, contr.treatment(base=2))", "relevel(factor(k), ref = '2')"),
        ("C(k, contr.sum)", "C(factor(k), contr.sum)"),
        ("I(z > np.median(z))", "I(z > median(z))"),
        ("I(z / z.std())", "I(z / sd(z))"),
        ("center(z)", "scale(z, scale = FALSE)"),
        ("np.where(x > 0, z, 0)", "ifelse(x > 0, z, 0)"),
        ("z.where(x > 0, 0)", "ifelse(x > 0, z, 0)"),
        ("bs(x, knots=[0], degree=1)", "bs(x, knots = 0, degree = 1)"),
    ],
)
def test_python_spellings_mean_the_same(ours, model):
    assert_fits_as(build(ours), model)


@pytest.mark.parametrize("model", R)
def test_a_new_row_does_not_depend_on_the_other_new_rows(model):
    data = build(model)
    for chosen in (20, 21):
        new = quietly(read_new_rows, data.recipe, data.scale, FRAME[FRAME["set"] == chosen], None)
        analysed = data.rows.labels.isin(new.labels[new.usable])
        np.testing.assert_allclose(new.x, data.rows.x[analysed], atol=1e-9)


def test_terms_are_named_as_written_and_themes_find_them():
    data = build(
        "I(x/z) + bs(z,df=3) + x:g | C(k)", reference={"k": 2}, themes={"all": ["I(x/z)", "bs(z, df = 3)"]}
    )
    spline = [f"bs(z, df=3)[{number}]" for number in (1, 2, 3)]
    assert data.exposures == ("I(x / z)", *spline, "x:g[a]", "x:g[b]", "x:g[c]")
    assert data.confounders == ("C(k)[T.1]", "C(k)[T.3]")
    assert data.theme_of[3:5] == ["all", ""]


def test_a_list_keeps_its_square_brackets_in_a_name():
    data = build("bs(x,knots=[0,1],degree=1)", themes={"curve": ["bs(x, knots=[0, 1], degree=1)"]})
    assert data.exposures[0] == "bs(x, knots=[0, 1], degree=1)[1]" and data.theme_of == ["curve"] * 3


def test_clip_takes_one_limit():
    np.testing.assert_array_equal(build("x.clip(upper=0.5)").rows.x, build("pmin(x, 0.5)").rows.x)


def test_a_dot_leaves_out_the_design_and_the_other_side():
    frame = USABLE[["y", "set", "x", "z", "k"]].assign(times=2)
    data = MatchedData.from_formula("y ~ . | log(z)", frame, strata="set", counts="times")
    assert (data.exposures, data.confounders) == (("x", "k"), ("log(z)",))


@pytest.mark.parametrize(
    ("terms", "frame", "message"),
    [
        ("last", USABLE, r"'last\[T.z\]': it never differs"),
        ("first", USABLE, r"'first\[T.c\]': within sets it follows"),
        ("lost", FRAME, "level 'z' of 'lost'|no case"),
        ("log(gap + 9)", USABLE, r"missing value in 'gap'\)"),
        ("cut(x, c(-1, 0, 1))", USABLE, "missing value in 'cut"),
    ],
)
def test_whatever_is_left_out_is_named(terms, frame, message):
    with pytest.warns(RrjaxWarning, match=message) as caught:
        data = MatchedData.from_formula(f"y ~ {terms} + strata(set)", frame)
    assert len(caught) == 1 + (terms == "lost")
    assert all(str(warning.message) in repr(data) for warning in caught)


def test_a_new_set_cannot_vary_what_the_matching_held_fixed():
    data = build("x * age")
    with pytest.raises(DataError, match="'age' differs within a new set"):
        read_new_rows(data.recipe, data.scale, FRAME.assign(age=FRAME["z"]), None)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(k - 1)", r"'log\(k - 1\)' is infinite or undefined in row"),
        ("y ~ sqrt(x)", "infinite or undefined"),
        ("y ~ x + offset(log(x))", "'offset' is infinite or undefined"),
        ("y ~ center(agee)", "no column 'agee'"),
        ("y ~ x + age", "'age' does not vary within sets"),
        ("y ~ sqr(z)", "no sqr.*Did you mean 'sqrt'"),
        ("y ~ rank(z)", "no rank.*as a column"),
        ("y ~ rcs(z, 4)", r"write ns\("),
        ("y ~ __import__('os')", "formulas have no"),
        ("y ~ x + (", "cannot be read at its end"),
        ("y ~ x z", "cannot be read at 'z'"),
        ("y ~ I(0 < x < 1)", "cannot be read at '< 1"),
        ("y ~ x + x^2", r"Write I\(x\^2\)"),
        ("y ~ x * x", "not arithmetic"),
        ("y ~ x / 10", r"Write I\(x / 10\)"),
        ("y ~ x + 2", "2 is no term"),
        ("y ~ x - z", "removes 'z'"),
        ("y ~ x + (1 | k)", "random effect"),
        ("y ~ x + frailty(k)", "random effect"),
        ("y ~ log(g)", "needs numbers, and has the categories 'a'"),
        ("y ~ I(g == 'A')", "'A' is not among the levels"),
        ("y ~ I(x > 'a')", "cannot be evaluated"),
        ("y ~ x + mean(z)", "a value for each row"),
        ("y ~ z + offset(ns(x, 2))", "cannot be evaluated"),
        ("y ~ cos(x, z)", "cannot be evaluated"),
        ("y ~ ns(x, dof=3)", "'dof'"),
        ("y ~ ns(pmax(x, 0), 4)", "set them with knots="),
        ("y ~ poly(k, 3)", "distinct values"),
        ("y ~ cut(k, quantile(k, 0:9 / 9))", "distinct breaks"),
        ("y ~ relevel(factor(k), ref=0)", "for the level write '0'"),
        ("y ~ C(k, contr.odd)", "choose the contrasts"),
        ("x + z", "one outcome column"),
        ("I(y == 1) ~ x", "case_value"),
        ("y ~ x | z | k", "at most one bar"),
        ("y ~ x + z | x", "both an exposure and a confounder"),
        ("y ~ x + log(y)", "both sides"),
        ("y ~ x:cluster(set)", "must stand alone"),
        ("y ~ x + strata(set)", "not both"),
        ("y ~ " + "(" * 2000 + "x" + ")" * 2000, "too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_formulas_are_explained(formula, message):
    with pytest.raises(DataError, match=message):
        MatchedData.from_formula(formula, USABLE, strata="set")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("C(id)", "300,000 categories"),
        ("C(a):C(b)", "terms or more; the limit is 5,000"),
        ("C(a) + C(b)", "on 300,000 rows"),
        ("(" + " + ".join(f"I(id + {n})" for n in range(40)) + ")^30", "the limit is 5,000"),
        ("bs(id, df=100000)", "degrees of freedom"),
        ("ns(id, knots=1:150)", "degrees of freedom"),
        ("poly(id, 1e9)", "degree"),
        ("cut(id, 1e9)", "a sequence has"),
        ("I(id %in% 1:1e12)", "a sequence has"),
    ],
    ids=lambda value: value[:20],
)
def test_a_model_that_would_fill_the_memory_is_refused(terms, message):
    rows = np.arange(300_000)
    frame = pd.DataFrame({"y": rows % 2, "set": rows // 2, "id": rows, "a": rows % 199, "b": rows % 197})
    with pytest.raises(DataError, match=message):
        build(terms, frame)


def test_a_sum_of_thousands_of_terms():
    names = [f"x{number}" for number in range(1500)]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 1500)), columns=names).assign(
        y=[0, 1] * 2, set=1
    )
    assert build(" + ".join(names), frame).exposures == tuple(names)
