"""Synthetic classification tables, and a brute-force solver for their minimum cost."""

import numpy as np
import polars as pl

from hardwire.worlds.gesture import NOBODY, USERS


def generate_boards(row_count=600, seed=0):
    """Return circuit boards: a short raises the current, and a bad crystal slows the clock."""
    rng = np.random.default_rng(seed)
    faults = rng.choice(["good", "short", "crystal"], row_count, p=[0.7, 0.2, 0.1])
    return pl.DataFrame(
        {
            "current": (rng.normal(50, 3, row_count) + 40 * (faults == "short")).round(1),
            "clock": (rng.normal(8, 0.01, row_count) - (faults == "crystal")).round(3),
            "ripple": rng.normal(5, 1, row_count).round(2),
            "line": rng.choice(["north", "south"], row_count),
            "class": faults,
        }
    )


def build_gesture_table(target_users):
    """Return every user state of the gesture world, labelled "other" if not in `target_users`.

    Each of the three tests reveals whether a user is present.
    """
    rows = [("nobody",) * 3 if user == NOBODY else user.split("-") for user in USERS]
    table = pl.DataFrame(rows, ["face", "left", "right"], orient="row")
    labels = [user if user in target_users else "other" for user in USERS]
    return table.with_columns(pl.Series("class", labels))


def compute_min_cost(rows, error_cost, get_test_cost, is_allowed, acquired=()):
    """Return the minimum total cost over all decision trees. A row is its values, then its class.

    `get_test_cost` and `is_allowed` take a test index and the tests already `acquired`.
    """
    labels = [row[-1] for row in rows]
    min_cost = error_cost * (len(rows) - max(map(labels.count, labels)))
    for test in range(len(rows[0]) - 1):
        if test not in acquired and is_allowed(test, acquired):
            cost = len(rows) * get_test_cost(test, acquired)
            for value in {row[test] for row in rows}:
                subset = [row for row in rows if row[test] == value]
                cost += compute_min_cost(
                    subset, error_cost, get_test_cost, is_allowed, (*acquired, test)
                )
            min_cost = min(min_cost, cost)
    return min_cost
