"""WebShop's Belief: candidates, prices and chosen options, and evidence for subgoals."""

from collections.abc import Iterator, Sequence

from envharness.core.belief import BeliefParser, Fact
from envharness.core.records import Action, Observation
from envharness.core.text import shortened
from envharness.envs.webshop.actions import read_command
from envharness.envs.webshop.instruction import words_of
from envharness.envs.webshop.memory import Candidate, Memory
from envharness.envs.webshop.pages import Place

_TITLE_LENGTH = 70
_WORDS_FOR = {
    "search": "search",
    "find": "find locate identify",
    "open": "open view inspect",
    "read": "read check verify",
    "choose": "choose select pick set",
    "buy": "buy purchase",
}
_VERB_OF = {word: verb for verb, words in _WORDS_FOR.items() for word in words.split()}


class WebShopBelief(BeliefParser):
    def __init__(self) -> None:
        self._memory = Memory()

    def update(self, action: Action | None, observation: Observation) -> None:
        if action is None:
            self._memory = Memory(observation.goal)
        self._memory.update(read_command(action.text) if action else None, observation.text)

    def facts(self) -> Sequence[Fact]:
        memory = self._memory
        limit = memory.instruction.price_limit
        searches = "; ".join(dict.fromkeys(memory.searches))
        others = [each for each in memory.candidates.values() if each is not memory.product]
        others.sort(key=lambda each: (bool(self._objection(each)), each.options is None))
        return [
            *self._about_the_open_product(),
            *([Fact("price limit:", f"${limit:.2f}")] if limit is not None else []),
            *([Fact("searched:", searches)] if searches else []),
            *map(self._about, others),
        ]

    def _about_the_open_product(self) -> Iterator[Fact]:
        memory = self._memory
        if (product := memory.product) is None:
            return
        is_bought = memory.place is Place.RECEIPT
        yield Fact("bought product:" if is_bought else "open product:", product.name)
        yield self._about(product)
        wanted = memory.still_to_choose()
        for name in product.options or ():
            state = f"is {memory.chosen[name]}" if name in memory.chosen else "is not chosen"
            asked = f", and the task asks for {wanted[name]}" if name in wanted else ""
            yield Fact(f"option {name}", state + asked)

    def _about(self, product: Candidate) -> Fact:
        price = " to ".join(f"${price:.2f}" for price in product.listing.prices)
        status = self._objection(product) or ("not opened" if product.options is None else "opened")
        title = shortened(product.listing.title, _TITLE_LENGTH)
        subject = f"candidate {product.listing.asin}".strip()
        return Fact(subject, f"({title}): price {price}, {status}")

    def _objection(self, product: Candidate) -> str:
        """What rules a product out, if anything does."""
        if self._memory.instruction.rules_out(product.listing.prices):
            return "over the limit"
        missing = self._memory.not_offered(product).items()
        return ", ".join(f"has no {name} {value}" for name, value in missing)

    def _has_a_candidate(self) -> bool:
        product = self._memory.product
        return product is not None and not self._objection(product)

    def confirms(self, subgoal: str) -> bool | None:
        verbs = {_VERB_OF[word] for word in words_of(subgoal) if word in _VERB_OF}
        verdicts = [self._is_done(verb, subgoal.lower()) for verb in verbs]
        return all(verdicts) if verdicts else None

    def _is_done(self, verb: str, subgoal: str) -> bool:
        memory, product = self._memory, self._memory.product
        match verb:
            case "search":
                return bool(memory.searches)
            case "find":
                return self._has_a_candidate()
            case "open":
                named = [each for asin, each in memory.candidates.items() if asin in subgoal]
                return any(each.options is not None for each in named) if named else bool(product)
            case "read" if "price" in subgoal:
                return self._has_a_candidate()
            case "read":
                return bool(product and product.details)
            case "choose":
                return self._has_chosen(set(words_of(subgoal)))
        return memory.place is Place.RECEIPT

    def _has_chosen(self, words: set[str]) -> bool:
        """Each option that the words name, by its name or a value. If they name none, then all."""
        memory = self._memory
        if memory.product is None:
            return False
        wanted, verdicts = memory.still_to_choose(), []
        for name, values in (memory.product.options or {}).items():
            said = [value for value in values if set() < set(words_of(value)) <= words]
            if said:
                verdicts.append(memory.chosen.get(name) == max(said, key=len))
            elif set(words_of(name)) <= words:
                verdicts.append(name in memory.chosen and name not in wanted)
        return all(verdicts) if verdicts else self._has_a_candidate() and not wanted

    def next_subgoal(self) -> str | None:
        memory = self._memory
        if not memory.instruction.request:
            return None
        if not self._has_a_candidate():
            return "find a candidate"
        return "choose each option" if memory.still_to_choose() else "buy the product"

    def lessons(self) -> Sequence[Fact]:
        memory, product = self._memory, self._memory.product
        if not (memory.instruction.kind and product and product.options and memory.chosen):
            return []
        return [Fact(f"options of {memory.instruction.kind}", ", ".join(sorted(product.options)))]
