"""What each example must write, worked out from its input with no runner. Embedded and cluster tests both use it."""

from helpers import bag, read_rows


def check_dead_letter(out):
    assert bag(read_rows(out / "valid.json")) == bag(
        [
            {"id": 1, "customer": "Ada", "unit_cents": 995},
            {"id": 2, "customer": "Grace", "unit_cents": 500},
            {"id": 5, "customer": "Grace", "unit_cents": 312},
            {"id": 6, "customer": "Ada", "unit_cents": 310},
        ]
    )
    no_quantity, no_number = sorted(read_rows(out / "errors.json"), key=lambda error: error["element"]["id"])
    assert no_quantity["element"] == {"id": 3, "customer": "ada", "quantity": 0, "amount": "7.25"}
    assert "ZeroDivisionError" in no_quantity["msg"]
    assert no_number["element"] == {"id": 4, "customer": "alan", "quantity": 3, "amount": "twelve"}
    assert "ValueError" in no_number["msg"]


def check_windowed(out):
    assert bag(read_rows(out / "levels.json")) == bag(
        [
            {"gauge": "upper", "since": "2026-03-01T08:00:00Z", "readings": 2, "mean_cm": 122.0},
            {"gauge": "lower", "since": "2026-03-01T08:05:00Z", "readings": 2, "mean_cm": 62.5},
            {"gauge": "upper", "since": "2026-03-01T08:10:00Z", "readings": 2, "mean_cm": 135.5},
            {"gauge": "lower", "since": "2026-03-01T08:12:00Z", "readings": 1, "mean_cm": 70.0},
        ]
    )
