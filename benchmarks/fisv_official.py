"""Scores Fis-V's official test split, and the newest competitions held out whole.

Choose settings with `fisv_crossval`, never with this.
"""

from benchmarks.fisv_data import RECIPE, figures, from_command_line, print_table
from sidespin.evaluation.splits import split
from sidespin.interface.settings import SplitSettings
from sidespin.sports.skating import SKATING, metrics
from sidespin_models.skating.settings import RidgeSettings

OFFICIAL_RIDGE = RidgeSettings(share=0.9, components=256)
"""All that the recipe for the official split changes in the `cpu` profile."""


def main() -> None:
    with from_command_line(__doc__) as fisv:
        train, test = ([s for s in fisv.samples if s.details["split"] == part] for part in ("train", "test"))
        window = split(fisv.samples, SplitSettings(use_column=False), "skater")
        model = RECIPE.model.model_copy(update={"ridge": OFFICIAL_RIDGE})
        trials = {
            "official": (RECIPE.model_copy(update={"model": model}), train, [], test),
            "newest competitions": (RECIPE, window.train, window.validation, window.test),
        }
        rows = []
        for name, (recipe, train, validation, test) in trials.items():
            scored = fisv.scored(fisv.fit(recipe, train, validation), test)
            baseline = SKATING.scored(test, SKATING.baseline(train + validation, test))
            others = {
                blind: SKATING.scored(test, answers)
                for blind, answers in SKATING.other_baselines(train + validation, test).items()
            }
            for title, each in (others | {"recent mean": baseline, "sidespin": scored}).items():
                rows.append({"Test set": name, "Routines": len(test), "Model": title} | figures(each))
            skill = metrics.skill(scored, baseline, others)
            print(f"Skill on the {name} test set: {skill.verdict}. {skill.sentence}")
        print_table(rows)


if __name__ == "__main__":
    main()
