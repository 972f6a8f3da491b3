import re
from pathlib import Path

import pytest

from results import claims
from results.claims import FAILS, HOLDS, OPEN, Speeds, Table

ROOT = Path(__file__).parent.parent


def test_the_published_pages_follow_from_the_published_tables():
    for path, text in claims.pages().items():
        assert path.read_text(encoding="utf-8") == text, f"{path} is stale; run `make claims`"


def test_every_link_in_the_manual_leads_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", ROOT / "results/README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.is_file(), (page, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], (
                    page,
                    anchor,
                )


def table(simulated=False):
    """`a` is the reference. Correcting over all pairs has left only b against c significant."""
    rows = {"a": (0.5, None), "b": (0.6, 0.01), "c": (0.4, 0.01), "d": (0.49, 0.6)}
    return Table(
        {
            "simulated": simulated,
            "reference": {"name": "a"},
            "rows": [
                {
                    "name": name,
                    "label": name.upper(),
                    "still_improving": name == "c",
                    "metrics": {"auc": {"mean": mean, "p": p}},
                }
                for name, (mean, p) in rows.items()
            ],
            "pairs": [
                {"first": first, "second": second, "metric": "auc", "p": p}
                for (first, second), p in {
                    "ab": 0.2,
                    "ac": 0.2,
                    "ad": 1,
                    "bc": 0.001,
                    "bd": 0.06,
                }.items()
            ],
        }
    )


@pytest.mark.parametrize(
    ("winners", "losers", "shown", "verdict"),
    [
        ("b", "a", "0.6000 (B) against 0.5000 (A); p = 0.010", HOLDS),
        ("a", "bcd", "0.5000 (A) against 0.6000 (B); p = 0.010", FAILS),
        ("a", "cd", "0.5000 (A) against 0.4900 (D); p = 0.600", OPEN),
        ("b", "ad", "0.6000 (B) against 0.4900 (D); p = 0.060", OPEN),
        ("a", "c", "0.5000 (A) against 0.4000 (C); p = 0.010", HOLDS + "‡"),
        ("c", "b", "0.4000 (C) against 0.6000 (B); p = 0.001", FAILS + "‡"),
    ],
)
def test_a_claim_is_as_strong_as_its_weakest_comparison(winners, losers, shown, verdict):
    assert table().beats(winners, losers) == f"{shown} | {verdict}"
    assert table(simulated=True).beats(winners, losers) == f"{shown} | {OPEN}"


def test_differing_pairs_are_counted_as_the_table_marks_them():
    assert [table().differing(rows) for rows in ("abc", "abd", "ad")] == [3, 1, 0]


@pytest.mark.parametrize(("claimed", "verdict"), [(2, HOLDS), (2.8, OPEN), (3.3, OPEN), (4, FAILS)])
def test_a_speed_claim_needs_both_training_and_inference(claimed, verdict):
    rows = [
        {
            "model": model,
            "length": 8,
            "label": model,
            "train_samples_per_s": train,
            "infer_samples_per_s": infer,
        }
        for model, train, infer in [("tga", 50, 90), ("slow", 1, 1), ("near", 10, 30)]
    ]
    assert Speeds({"rows": rows}).faster(["slow", "near"], 8, "wanted", claimed) == (
        f"5.0× in training and 3.0× in inference, against near | {verdict}"
    )
