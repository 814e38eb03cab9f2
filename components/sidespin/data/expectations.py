"""Runs a sport's rules over a sheet's rows with Great Expectations."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig

from sidespin.interface.columns import Rule
from sidespin_models.interface import Json


def broken_rules(rows: Sequence[Json], rules: Sequence[Rule]) -> dict[int, str]:
    """For each row that breaks a rule, the reason of the first one it breaks."""
    frame = pd.DataFrame(rows)
    rules = [rule for rule in rules if rule.column in frame]
    if not rules:
        return {}
    batch = _batches().get_batch({"dataframe": frame})
    suite = gx.ExpectationSuite("labels", [_expectation(rule, number) for number, rule in enumerate(rules)])
    results = batch.validate(suite, result_format="COMPLETE").results

    reasons: dict[int, str] = {}
    for result in sorted(results, key=lambda result: result.expectation_config.meta["number"]):
        rule = rules[result.expectation_config.meta["number"]]
        if "unexpected_index_list" not in result.result and not result.success:
            raise RuntimeError(f"Great Expectations could not judge {rule.column}: {result.exception_info}")
        for index in result.result.get("unexpected_index_list", []):
            reasons.setdefault(index, rule.reason.format_map(rows[index]))
    return reasons


def _expectation(rule: Rule, number: int) -> Any:
    # Results come back in any order, so each carries its rule's number.
    return gx.expectations.ExpectColumnValuesToBeBetween(
        column=rule.column, min_value=rule.low, max_value=rule.high, meta={"number": number}
    )


@cache
def _batches() -> Any:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("sheets").add_dataframe_asset("labels")
    return asset.add_batch_definition_whole_dataframe("competition")
