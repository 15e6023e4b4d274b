"""What the clean env says by itself, so that none of it is taken for a fault of production's."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from envharness.core.records import MESSAGE, Action
from envharness.core.stats import newcombe
from envharness.diagnosis.reply_shapes import Shape, shape_of
from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.params import Rewording
from envharness.rigger.mirror.replaying import Answer, Replayer
from envharness.rigger.mirror.templates import ANY_VALUE, reworded
from envharness.rigger.mirror.texts import agrees, outline, sounds_failed, sounds_faulty

_RESEEDED = 150
"""So many logs are also played on a second seed, to see what is left to chance."""
_SHORT = 300
_OTHER_SEED = 1_000_003


class Survey:
    """Plays each log straight through, as if production had no faults."""

    def __init__(self, replayer: Replayer, logs: Sequence[Log]) -> None:
        self._replayer = replayer
        self.straight: dict[Log, list[Answer]] = {}
        self.heard: list[tuple[Action, Answer]] = []
        self.by_chance: list[tuple[Action, Answer, Answer]] = []
        """The first replies that differ between two seeds."""
        for number, log in enumerate(logs):
            # Over many seeds, the env's own faults come at their own rates.
            seed = number if log.episode.seed is None else log.episode.seed
            self.straight[log] = self._play(log, seed)
            if number < _RESEEDED:
                self._vary(log, self.straight[log], seed)

    def listen(self, logs: Sequence[Log]) -> None:
        """To logs on tasks that are not theirs, whose replies are compared with nothing."""
        for number, log in enumerate(logs):
            self._vary(log, self._play(log, number), number)

    def _vary(self, log: Log, straight: Sequence[Answer], seed: int) -> None:
        # Some refusals come only after a call that had no effect.
        if failed := {step for step in range(log.answered) if sounds_faulty(log.reply(step))}:
            self._play(log, seed, failed)
        other = self._play(log, seed ^ _OTHER_SEED)
        for step, (one, two) in enumerate(zip(straight, other, strict=False)):
            if one.text != two.text:
                self.by_chance.append((log.action(step), one, two))
                break

    def _play(self, log: Log, seed: int, skipped: Collection[int] = ()) -> list[Answer]:
        answers = list(self._replayer.answers(log, seed, skipped))
        self.heard += [(log.action(n), answer) for n, answer in enumerate(answers) if answer]
        return list(filter(None, answers))

    def steps(self) -> Iterator[tuple[Log, int, Answer]]:
        for log, answers in self.straight.items():
            for step, answer in enumerate(answers[: log.answered]):
                yield log, step, answer

    def steps_in_line(self, vocabulary: "Vocabulary") -> Iterator[tuple[Log, int, Answer]]:
        """Each log's steps, up to and with the first that the known wording does not explain."""
        parted: set[Log] = set()
        for log, step, answer in self.steps():
            if log not in parted:
                yield log, step, answer
                if not vocabulary.matches(log.action(step), answer, log.reply(step)):
                    parted.add(log)

    def steps_before_trouble(self) -> Iterator[tuple[Log, int, Answer]]:
        """After a call that failed on one side only, the two states may differ."""
        failures = {answer.text for _, answer in self.heard if answer.refused}
        troubled: set[Log] = set()
        for log, step, answer in self.steps():
            logged = log.reply(step)
            if log not in troubled or logged == answer.text:
                yield log, step, answer
            if logged != answer.text and answer.refused != (
                logged in failures or sounds_failed(logged)
            ):
                troubled.add(log)


class Vocabulary:
    """The env's replies, in production's wording."""

    def __init__(self, survey: Survey, wording: Sequence[Rewording]) -> None:
        self.wording = wording
        self.has_chance = bool(survey.by_chance)
        self._refusals: set[str] = set()
        self._replies = defaultdict[str, set[str]](set)
        self._shapes = defaultdict[str, set[Shape]](set)
        for action, answer in {(a.text, said): (a, said) for a, said in survey.heard}.values():
            self.learn(action, answer)
        self._own_faults: set[str] = set()
        self.chance_tools: set[str] = set()
        """Those whose ordinary replies depend on the seed."""
        for action, *answers in survey.by_chance:
            texts = [
                self.expected(action, a) for a in answers if a.refused or sounds_failed(a.text)
            ]
            self._own_faults.update(outline(text, action) for text in texts)
            if not texts:
                self.chance_tools.add(action.name)
        self.own_numbers: set[str] = set()
        """The tools whose replies are the env's but for their numbers, such as new ids."""
        self.compares_messages = False
        """False where production's users are people, whose words no env repeats."""
        self._excess: dict[tuple[str, str], float] = {}
        self._compare(survey)

    def learn(self, action: Action, answer: Answer) -> None:
        known = self._refusals if answer.refused else self._replies[action.name]
        for text in {answer.text, self.expected(action, answer)}:
            if answer.refused or len(text) <= _SHORT:
                known.update((outline(text), outline(text, action)))
            if not answer.refused:
                self._shapes[action.name].add(shape_of(text.replace(ANY_VALUE, "0")))

    def _compare(self, survey: Survey) -> None:
        calls, same, alike = Counter[str](), Counter[str](), Counter[str]()
        own_logged, own_played = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for log, step, answer in survey.steps():
            action, logged = log.action(step), log.reply(step)
            expected = self.expected(action, answer)
            calls[action.name] += 1
            if agrees(expected, logged):
                same[action.name] += not answer.refused
            else:
                alike[action.name] += outline(expected) == outline(logged)
            for counts, text in ((own_logged, logged), (own_played, expected)):
                if self.is_own_fault(action, text):
                    counts[action.name, outline(text, action)] += 1
        self.own_numbers = {tool for tool in alike if alike[tool] >= 5 + 20 * same[tool]}
        self.compares_messages = 2 * same[MESSAGE] >= calls[MESSAGE]
        for key, count in own_logged.items():
            if newcombe(count, calls[key[0]], own_played[key], calls[key[0]], z=3.5)[0] > 0:
                self._excess[key] = 1 - own_played[key] / count

    def expected(self, action: Action, answer: Answer) -> str:
        return reworded(answer.text, action, self.wording)

    def matches(self, action: Action, answer: Answer, logged: str, reworded: bool = True) -> bool:
        if answer.text == logged or (action.message is not None and not self.compares_messages):
            return True
        expected = self.expected(action, answer) if reworded else answer.text
        if action.name in self.own_numbers and outline(expected) == outline(logged):
            return True
        return agrees(expected, logged)

    def is_refusal(self, action: Action, text: str) -> bool:
        return outline(text) in self._refusals or outline(text, action) in self._refusals

    def may_say(self, action: Action, text: str, instead_of: Answer) -> bool:
        """Whether the env has such a reply too, in some state, or may if it took the call."""
        shapes = self._shapes[action.name]
        if instead_of.refused and (shape_of(text) in shapes or not (shapes or sounds_failed(text))):
            return True
        return outline(text) != outline(instead_of.text) and self.knows(action, text)

    def knows(self, action: Action, text: str) -> bool:
        """Whether the env has given this tool such a reply, or any tool such a refusal."""
        outlines = outline(text), outline(text, action)
        return any(o in self._refusals or o in self._replies[action.name] for o in outlines)

    def is_own_fault(self, action: Action, text: str) -> bool:
        """One that the env has on some seeds."""
        is_possible = self._own_faults and len(text) <= 2 * _SHORT
        return bool(is_possible) and outline(text, action) in self._own_faults

    def excess_of(self, action: Action, text: str) -> float:
        """Of one of the env's own faults: the share that production has beyond the env's rate."""
        return self._excess.get((action.name, outline(text, action)), 0.0) if self._excess else 0.0

    def is_foreign(self, action: Action, text: str) -> bool:
        """Whether the env says nothing like it, whatever state it is in."""
        if action.message is not None and not self.compares_messages:
            return False
        has_usual_shape = shape_of(text) in self._shapes[action.name]
        if has_usual_shape and len(text) > _SHORT:
            return False
        if self.knows(action, text):
            return False
        # If the env refused every call of a tool, production's ordinary replies are new to it.
        return sounds_faulty(text) or (
            not has_usual_shape and (bool(self._shapes[action.name]) or sounds_failed(text))
        )
