"""Cross-validates the `cpu` profile inside the 400 training routines of Fis-V's official split."""

from sklearn.model_selection import GroupKFold, KFold

from benchmarks.fisv_data import RECIPE, figures, from_command_line, print_table

FOLDS = 5
RIDGE_SHARES = {"Mixer alone": 0.0, "Ridge alone": 1.0, "Both (the default)": RECIPE.model.ridge.share}


def main() -> None:
    with from_command_line(__doc__) as fisv:
        samples = [sample for sample in fisv.samples if sample.details["split"] == "train"]
        competitions = [sample.competition for sample in samples]
        schemes = {
            "random": KFold(FOLDS, shuffle=True, random_state=0).split(samples),
            "by competition": GroupKFold(FOLDS, shuffle=True, random_state=0).split(
                samples, groups=competitions
            ),
        }
        rows = []
        for scheme, folds in schemes.items():
            fits = [
                (fisv.fit(RECIPE, [samples[i] for i in train]), [samples[i] for i in test])
                for train, test in folds
            ]
            for name, share in RIDGE_SHARES.items():
                scored = [one for model, test in fits for one in fisv.scored(model, test, share)]
                rows.append({"Folds": scheme, "Model": name} | figures(scored))
        print_table(rows)


if __name__ == "__main__":
    main()
