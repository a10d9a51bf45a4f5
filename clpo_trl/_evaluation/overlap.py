"""Find the training problems that also occur in a benchmark."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from clpo_trl._evaluation.benchmarks import Unavailable, load_benchmark, parse_specs
from clpo_trl._prompts import strip_instructions
from clpo_trl._text import loose_key

# A text shorter than this, such as "What is the value of x?", is inside many others by chance. It must match whole.
_SHORTEST_PART = 40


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


def find_overlap(problems: Sequence[str], benchmarks: Sequence[str]) -> Overlap:
    """`benchmarks` is what `--benchmarks` takes. Two problems match if one's text holds the whole of the other's."""
    shared, unavailable = {}, {}
    tested: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for spec in parse_specs(benchmarks):
        try:
            benchmark = load_benchmark(spec)
        except Unavailable as error:
            unavailable[spec.name] = error.reason
            continue
        shared[spec.name] = Shared(set(), set(), len(benchmark.problems))
        for problem in benchmark.problems:
            # "Which of the following statements is true?" is nothing without its options.
            generic = problem.rule.kind == "choice" and len(loose_key(problem.question)) < 2 * _SHORTEST_PART
            text = problem.text.rpartition("\n\n")[0] if generic else problem.question
            tested[loose_key(text)].append((spec.name, problem.id))
    if not shared:
        return Overlap(shared, unavailable)

    training: dict[str, list[int]] = defaultdict(list)
    for index, text in enumerate(problems):
        training[loose_key(strip_instructions(text, None))].append(index)

    matches = {(key, key) for key in training.keys() & tested.keys() if key}
    matches.update(_inside(list(training), list(tested)))
    matches.update((whole, part) for part, whole in _inside(list(tested), list(training)))
    for training_key, tested_key in matches:
        for name, problem_id in tested[tested_key]:
            shared[name].indices.update(training[training_key])
            shared[name].found.add(problem_id)
    return Overlap(shared, unavailable)


def _inside(parts: list[str], wholes: list[str]) -> Iterator[tuple[str, str]]:
    """Each part with each whole that holds it, by one look-up for each character of the wholes."""
    width = _SHORTEST_PART
    starts = {part: [*range(0, len(part) - width, width), len(part) - width] for part in parts if len(part) >= width}
    uses = Counter(part[start : start + width] for part in starts for start in starts[part])
    anchors: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for part in starts:
        # Its rarest stretch, so that problems made from one template do not all wait behind one anchor.
        _, start = min((uses[part[start : start + width]], start) for start in starts[part])
        anchors[part[start : start + width]].append((part, start))
    for whole in wholes:
        for position in range(len(whole) - width + 1):
            for part, start in anchors.get(whole[position : position + width], ()):
                if position >= start and _stands_at(whole, part, position - start):
                    yield part, whole


def _stands_at(whole: str, part: str, start: int) -> bool:
    """A problem that ends in 12 is not inside one that ends in 125, nor in one that goes on with + 1."""
    following = whole[start + len(part) :][:1]
    return whole.startswith(part, start) and (not following or following.isalpha() or following in "([")
