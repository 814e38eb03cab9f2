"""Cross-validates the `cpu` profile inside the 400 training routines of Fis-V's official split.

The folds are the first two cuts of `sidespin tune`, and each is scored by a run's measured fit.
"""

from benchmarks.fisv_data import figures, from_command_line, print_table
from sidespin.sports.skating import SKATING
from sidespin.tuning.folds import competition_folds

FOLDS, CUTS = 5, 2
RIDGE_SHARES = {"Mixer alone": 0.0, "Ridge alone": 1.0, "Both (the default)": None}


def main() -> None:
    with from_command_line(__doc__) as fisv:
        samples = [sample for sample in fisv.samples if sample.details["split"] == "train"]
        for cut in range(CUTS):
            folds = competition_folds(SKATING, samples, FOLDS, cut)
            fits = [(fisv.fit(fold.train, fold.validation), fold.test) for fold in folds]
            rows = []
            for name, share in RIDGE_SHARES.items():
                scored = [one for model, test in fits for one in fisv.scored(model, test, share)]
                rows.append({"Cut": cut, "Model": name} | figures(scored))
            print_table(rows)
            print("The ridge's shares:", *(f"{fisv.load(model).ridge_share:.2f}" for model, _ in fits))


if __name__ == "__main__":
    main()
