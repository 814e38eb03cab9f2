"""How often the gate's main rule passes a challenger, in a seeded simulation.

python -m benchmarks.gate_rates
"""

import numpy as np

from sidespin.evaluation.gate import non_inferiority
from sidespin.interface.settings import GateSettings

SPREAD = 0.06
"""How much the two models' mean losses on one competition differ by chance, as a share of the loss."""


def pass_rate(competitions: int, worse_by: float, skewed: bool = False, trials: int = 10_000) -> float:
    """Competitions have 6 to 30 samples, and differ in how hard they are and in which model they favour."""
    random, policy, passed = np.random.default_rng([competitions, skewed]), GateSettings(), 0
    for _ in range(trials):
        sizes = random.integers(6, 31, competitions)
        index = np.repeat(np.arange(competitions), sizes)
        champion = random.lognormal(0, 0.2, competitions)[index] * random.gamma(2, 0.5, len(index))
        # Skewed: the challenger is mostly a little better, and now and then much worse.
        favour = random.exponential(size=competitions) - 1 if skewed else random.normal(size=competitions)
        luck = 0.8 * favour[index] + 0.6 * np.sqrt(sizes.mean() / 1.5) * random.normal(size=len(index))
        challenger = champion * (1 + worse_by + SPREAD * luck)
        passed += non_inferiority(challenger, champion, index.astype(str).tolist(), policy).verdict == "pass"
    return passed / trials


def main() -> None:
    margin = GateSettings().margin
    print("| Competitions | Worse by the margin | The same, skewed | Equal |\n|---|---|---|---|")
    for competitions in (3, 4, 6, 10, 20):
        rates = (
            pass_rate(competitions, margin),
            pass_rate(competitions, margin, True),
            pass_rate(competitions, 0),
        )
        print(f"| {competitions} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |")


if __name__ == "__main__":
    main()
