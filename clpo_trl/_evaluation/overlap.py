"""Find the training problems that also occur in a benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass

from clpo_trl._data.copies import SHORTEST_PART, Wording, find_copies
from clpo_trl._errors import InputError
from clpo_trl._evaluation.benchmarks import Unavailable, load_benchmark, parse_specs
from clpo_trl._text import loose_key


@dataclass(frozen=True)
class Shared:
    """What one benchmark has in common with the training data."""

    indices: set[int]
    found: set[str]
    """The ids of the benchmark's problems."""
    problems: int


@dataclass(frozen=True)
class Overlap:
    benchmarks: dict[str, Shared]
    unavailable: dict[str, str]

    @property
    def indices(self) -> set[int]:
        return {index for shared in self.benchmarks.values() for index in shared.indices}

    def summary(self) -> str:
        count = len(self.indices)
        verdict = f"{count:,} training {'problem occurs' if count == 1 else 'problems occur'} in a benchmark"
        lines = [f"Overlap: {verdict if self.benchmarks else 'not checked'}"]
        for name, shared in self.benchmarks.items():
            lines.append(f"  {name}: {len(shared.found):,} of its {shared.problems:,} problems")
        for reason in dict.fromkeys(self.unavailable.values()):
            names = ", ".join(name for name, why in self.unavailable.items() if why == reason)
            lines.append(f"  not checked: {names} ({reason})")
        return "\n".join(lines)


def find_overlap(problems: Sequence[Wording], benchmarks: Sequence[str]) -> Overlap:
    """`benchmarks` is what `--benchmarks` takes."""
    shared, unavailable, tests, owners = {}, {}, [], []
    for spec in parse_specs(benchmarks):
        try:
            benchmark = load_benchmark(spec)
        except InputError as error:
            unavailable[spec.name] = error.reason if isinstance(error, Unavailable) else str(error)
            continue
        shared[spec.name] = Shared(set(), set(), len(benchmark.problems))
        for problem in benchmark.problems:
            # "Which of the following statements is true?" is nothing without its options.
            generic = problem.rule.kind == "choice" and len(loose_key(problem.question)) < 2 * SHORTEST_PART
            tests.append(Wording(problem.text.rpartition("\n\n")[0] if generic else problem.question, problem.gold))
            owners.append((shared[spec.name], problem.id))
    for index, test in find_copies(problems, tests):
        its, problem_id = owners[test]
        its.indices.add(index)
        its.found.add(problem_id)
    return Overlap(shared, unavailable)
