"""Scores Fis-V's official test split, and the newest competitions held out whole.

Choose settings with `fisv_crossval`, never with this.
"""

from benchmarks.fisv_data import figures, from_command_line, print_table
from sidespin.evaluation.splits import split
from sidespin.interface.settings import SplitSettings
from sidespin.sports.skating import SKATING, metrics


def main() -> None:
    with from_command_line(__doc__) as fisv:
        splits = {
            "official": split(fisv.samples, SplitSettings(), "skater"),
            "newest competitions": split(fisv.samples, SplitSettings(use_column=False), "skater"),
        }
        rows = []
        for name, parts in splits.items():
            train, validation, test = parts.train, parts.validation, parts.test
            model = fisv.fit(train, validation)
            scored = fisv.scored(model, test)
            baseline = SKATING.scored(test, SKATING.baseline(train + validation, test))
            others = {
                blind: SKATING.scored(test, answers)
                for blind, answers in SKATING.other_baselines(train + validation, test).items()
            }
            ours = {"Mixer alone": fisv.scored(model, test, ridge_share=0), "sidespin": scored}
            if name != "official":
                ours["sidespin with form"] = fisv.scored(model, test, form=True)
            for title, each in (others | {"recent mean": baseline} | ours).items():
                rows.append({"Test set": name, "Routines": len(test), "Model": title} | figures(each))
            skill = metrics.skill(scored, baseline, others)
            print(f"Skill on the {name} test set: {skill.verdict}. {skill.sentence}")
        print_table(rows)


if __name__ == "__main__":
    main()
