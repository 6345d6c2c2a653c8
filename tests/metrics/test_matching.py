# ruff: noqa: RUF001
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.metrics.matching import anls, exact_match, relaxed, set_match

SEEDED = settings(derandomize=True, deadline=None, max_examples=200)
EQUAL = """
    Yes|yes!  two|2  a dog|Dog.  t-shirt|T shirt  1,000|1000  A|a.  STRASSE|straße  2.0|2  .50|0.5  +5|5
    5cm|5 cm  12,5 cm|12.5cm  50 %|50%  50 percent|50%  $ 5.00|$5  -$5|$-5  1,234.50|1.234,5  1 000|1000
    1,00,000|100000  ２|2  ٣|3  −5|-5  1–2|1 - 2  ½|1/2  1½|1 1/2  5 m²|5m2  5 µm|5μm  20 ℃|20°C  20º|20 °
    3×4|3 x 4  ≤5|<= 5  don’t|dont  U.S.A.|usa  waste_basket|waste basket  on a table|on the table  none|0
    twenty-one|21  COVID-19|covid19  [1,5]|[1, 5]  [10,200]|[10, 200]  1,2,3|1, 2, 3  "5"|5  (a)|A  猫。|猫
    black & white|black and white  5″|5"  7:00 pm|7:00PM  ﬁve|5  an x-ray|X ray  10²|10^2  No.5|no 5
    1.5e-3|0.0015
"""
DIFFERENT = """
    2.5|25  7:00|700  7:00|7 00  -5|5  B+|B-  B-|B  <2 cm|>2 cm  <2|<=2  A|the  |a  ?|!  1,5|15  1/2|1-2
    1/2|12  (40)|40  ($40)|$40  -$5|$5  $5|€5  hepatitis A|hepatitis  12,5 cm|125 cm  10²|102  1½|11/2
    vitamin A deficiency|vitamin deficiency  A positive|positive  A and B|and B  A, B|B  5%|5  5'|5"  007|7
    10|100  1.0|10  1,500|1.500  0,500|500  C#|C  C++|C+  1+2|1-2  2*3|2/3  1.2.3|12.3  .5|5  -.5|.5
    [1, 5]|15  [1,5]|1.5  [0, 1)|[0, 1]  1 2|12  año|ano  कम|काम  no one|No. 1  5 cm|5 mm  x=1|x!=1  ±5|5
    1e-5|1e5  10⁻²|10²  A4|4  type A|type  x -5|x 5  1:2|1/2  2x-1|2x+1
    12345678901234567890|12345678901234567891
"""


def pairs(table):
    return [pair.split("|") for line in table.strip().splitlines() for pair in line.strip().split("  ")]


@pytest.mark.parametrize(("one", "other"), pairs(EQUAL))
def test_equal_values_match(one, other):
    assert exact_match(one, [other]) == relaxed(one, [other]) == 1


@pytest.mark.parametrize(("one", "other"), pairs(DIFFERENT))
def test_different_values_do_not(one, other):
    assert exact_match(one, [other]) == 0


@SEEDED
@given(st.text(max_size=8), st.sampled_from(["NFC", "NFD"]))
def test_an_answer_matches_itself_in_any_form(answer, form):
    for rule in (exact_match, anls, relaxed, set_match):
        assert rule(unicodedata.normalize(form, answer), ["other", answer]) == 1


@SEEDED
@given(st.decimals(-(10**7), 10**7, places=2), st.integers(-2, 2), st.sampled_from([1, 10, -1]))
def test_numbers_match_only_if_equal(number, step, factor):
    other = number * factor + step
    if number or other:
        assert exact_match(f"{number:,}kg", [f"{other:.4f} kg"]) == (number == other)


def edits(one, other):
    row = list(range(len(other) + 1))
    for i, a in enumerate(one, 1):
        above, row = row, [i]
        for j, b in enumerate(other):
            row.append(min(above[j] + (a != b), above[j + 1] + 1, row[j] + 1))
    return row[-1]


@SEEDED
@given(st.text("abC.", max_size=6), st.lists(st.text("aBc.", min_size=1, max_size=6), min_size=1, max_size=3))
def test_anls_is_equation_1_of_its_paper(prediction, references):
    distances = [edits(prediction.lower(), r.lower()) / max(len(prediction), len(r)) for r in references]
    assert anls(prediction, references) == pytest.approx(max(1 - d if d < 0.5 else 0 for d in distances))


@pytest.mark.parametrize(
    ("prediction", "expected"), [("Coca Cola", 1), ("CocaCola", 8 / 9), ("Cola", 0), ("Cooa  cola ", 8 / 9)]
)
def test_anls_forgives_misreadings(prediction, expected):
    assert anls(prediction, ["Coca Cola", "Coca Cola Company"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (
            "1.43|1.428571429  40|40.25  105|100  95|100  1.05|1  -102|-100  0.0|0  51%|50%  0.5|50%",
            1,
        ),
        ("120|100  105.1|100  100|95  -100|100  0.001|0  50|50%  cat|cats  nan|inf  5|1e999  41 kg|40 kg", 0),
    ],
)
def test_relaxed_allows_five_percent_of_the_reference(table, expected):
    assert [pair for pair in pairs(table) if relaxed(pair[0], [pair[1]]) != expected] == []


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (
            "shoe_rack, umbrella|Umbrella,shoe rack  a, b, a|b; a  1,2|2, 1  2, 1,000|1000, 2  [x, y]|[y, x]",
            1,
        ),
        ("vase|vase, clock  vase, clock, cup|vase, clock  shoe, rack|shoe rack  1,000|000, 1  |vase", 0),
    ],
)
def test_sets_need_the_same_items_in_any_order(table, expected):
    assert [pair for pair in pairs(table) if set_match(pair[0], [pair[1]]) != expected] == []
