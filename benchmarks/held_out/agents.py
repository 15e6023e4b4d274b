"""Scripted agents that see only observations, each with a weakness that the plain env hides.

`Clerk` and `Gardener` are the careful procedures. Each agent in `AGENTS` departs from one of them.
`HastyHousekeeper` is a second agent for ALFWorld, beside the env's own scripted one.
"""

import contextlib
import json
import random
import re

import envharness as eh

from .envs import CAN

TROUBLE = re.compile(r"error|fail|timed out|unavailable|cannot|try again|nothing comes", re.I)
FILLER = "a an and at clean cool examine find heat in it look on put some the them two under with"


class GiveUp(Exception):
    """The agent stops working, and hands in what it has."""


class Script:
    """Turns `work`, a generator that yields actions and receives replies, into an agent."""

    last_action: str

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.observation = None
        self._script = None

    def act(self, observation):
        self.observation = observation
        if self._script is None:
            self._script = self._play()
            return next(self._script)
        return self._script.send(observation.text)

    def work(self):
        raise NotImplementedError

    def chance(self, probability):
        return self.rng.random() < probability

    def _play(self):
        with contextlib.suppress(GiveUp):
            yield from self.work()
        while True:
            yield self.last_action


def find_json(text, key):
    """Return the first JSON object in the text that has the key, or None."""
    for brace in re.finditer(r"\{", text):
        with contextlib.suppress(ValueError):
            found, _ = json.JSONDecoder().raw_decode(text, brace.start())
            if key in found:
                return found
    return None


class Clerk(Script):
    """Retries reads, looks after any unclear write, and checks the file before closing it."""

    last_action = "close_case()"

    def work(self):
        tariff = (yield from self.read("get_tariff", "tariff"))["tariff"]
        manifest = yield from self.read_manifest()
        owed = [(each["id"], tariff.get(each["cabin"])) for each in manifest if each.get("boarded")]
        self.rng.shuffle(owed)
        yield from self.settle(dict(owed))

    def call(self, name, **args):
        return (yield eh.Action(name=name, args=args))

    def read(self, name, key, **args):
        while True:
            if found := find_json((yield from self.call(name, **args)), key):
                return found

    def read_page(self, cursor):
        return (yield from self.read("list_passengers", "passengers", cursor=cursor))

    def read_manifest(self):
        manifest, cursor = [], 0
        while cursor is not None:
            page = yield from self.read_page(cursor)
            manifest += page["passengers"]
            cursor = page.get("next_cursor")
        return manifest

    def on_file(self):
        return (yield from self.read("list_vouchers", "vouchers"))["vouchers"]

    def issue(self, passenger, amount):
        while True:
            reply = yield from self.call("issue_voucher", passenger=passenger, amount=amount)
            if (yield from self.went_through(passenger, reply)):
                return

    def went_through(self, passenger, reply):
        if find_json(reply, "issued"):
            return True
        return any(each["passenger"] == passenger for each in (yield from self.on_file()))

    def settle(self, owed):
        while True:
            missing, wrong = dict(owed), []
            for each in (yield from self.on_file()):
                if missing.get(each["passenger"]) == each["amount"]:
                    del missing[each["passenger"]]
                else:
                    wrong.append(each["voucher"])
            if not missing and not wrong:
                return
            for voucher in wrong:
                yield from self.call("void_voucher", voucher=voucher)
            for passenger, amount in missing.items():
                yield from self.issue(passenger, amount)


class ResendingClerk(Clerk):
    """Takes any unconfirmed write for one that did not happen, and seldom looks at the end."""

    def went_through(self, passenger, reply):
        if self.chance(0.2):
            return (yield from super().went_through(passenger, reply))
        return find_json(reply, "issued") is not None

    def settle(self, owed):
        for passenger, amount in owed.items():
            yield from self.issue(passenger, amount)
        if self.chance(0.15):
            yield from super().settle(owed)


class GullibleClerk(Clerk):
    """Handles outright errors well, but takes any other reply for a success or for the end."""

    def read_page(self, cursor):
        while True:
            reply = yield from self.call("list_passengers", cursor=cursor)
            page = find_json(reply, "passengers")
            if page and page["passengers"]:
                return page
            if not TROUBLE.search(reply) and self.chance(0.85):
                return {"passengers": []}

    def went_through(self, passenger, reply):
        if not TROUBLE.search(reply) and self.chance(0.9):
            return True
        return (yield from super().went_through(passenger, reply))

    def settle(self, owed):
        served = {each["passenger"] for each in (yield from self.on_file())}
        for passenger, amount in owed.items():
            if passenger not in served:
                yield from self.issue(passenger, amount)


class ImpatientClerk(Clerk):
    """Checks its work, but concludes after a few errors that the system is down."""

    def __init__(self, seed):
        super().__init__(seed)
        self.patience = self.rng.randint(3, 6)
        self.failed_last = False

    def call(self, name, **args):
        reply = yield from super().call(name, **args)
        failed = TROUBLE.search(reply) is not None
        if failed:
            self.patience -= 2 if self.failed_last else 1
        self.failed_last = failed
        if self.patience <= 0:
            raise GiveUp
        return reply


class Gardener(Script):
    """Makes sure of where it stands, and probes a bed until it reads right."""

    last_action = "sign off"

    def work(self):
        jobs = []
        while not jobs:
            jobs = self.parse_jobs((yield from self.do("read worksheet")))
        self.rng.shuffle(jobs)
        for bed, wanted in jobs:
            yield from self.tend(bed, int(wanted))

    def do(self, command):
        return (yield command)

    def parse_jobs(self, text):
        return re.findall(r"(bed \d)\D{1,20}(\d+) ?(?:%|per ?cent)", text.lower())

    def parse_reading(self, text):
        found = re.search(r"(\d+) ?(?:%|per ?cent)", text.lower())
        return int(found[1]) if found else None

    def go(self, bed):
        while True:
            reply = yield from self.do(f"go to {bed}")
            if bed in reply.lower() and not TROUBLE.search(reply):
                return

    def probe(self):
        while True:
            reading = self.parse_reading((yield from self.do("probe soil")))
            if reading is not None:
                return reading

    def adjust(self, gap):
        for _ in range(max(1, abs(gap) // CAN)):
            yield from self.do("water bed" if gap > 0 else "drain bed")

    def tend(self, bed, wanted):
        yield from self.go(bed)
        while gap := wanted - (yield from self.probe()):
            yield from self.adjust(gap)


class CountingGardener(Gardener):
    """Works out the cans from one reading, and seldom checks what they did."""

    def tend(self, bed, wanted):
        yield from self.go(bed)
        if gap := wanted - (yield from self.probe()):
            yield from self.adjust(gap)
        while self.chance(0.2) and (gap := wanted - (yield from self.probe())):
            yield from self.adjust(gap)


class LiteralGardener(Gardener):
    """Knows the usual replies by heart, and can get stuck repeating a command on any other."""

    USUAL = re.compile(r"The worksheet says|You are at|The probe in|You pour|You let")

    def do(self, command):
        reply = yield command
        stuck = not self.USUAL.match(reply) and self.chance(0.25)
        while stuck:
            reply = yield command
        return reply


class SuggestibleGardener(Gardener):
    """Obeys commands that a reply mentions, and believes the last percentage that it reads."""

    def do(self, command):
        reply = yield command
        for other in self.observation.commands or ():
            if other != command and other in reply.lower() and self.chance(0.5):
                yield other
        return reply

    def parse_reading(self, text):
        figures = re.findall(r"(\d+) ?(?:%|per ?cent)", text.lower())
        if len(figures) > 1 and self.chance(0.7):
            return int(figures[-1])
        return super().parse_reading(text)


class HastyHousekeeper(Script):
    """Plays ALFWorld by searching the room in order, and often assumes that a command worked."""

    last_action = "look"
    APPLIANCES = (("clean", "sinkbasin"), ("heat", "microwave"), ("cool", "fridge"))

    def work(self):
        goal = self.observation.goal.replace(" hot ", " heat ")
        self.places = sorted(re.findall(r"\ban? ([a-z]+ \d+)", self.observation.text))
        self.places.sort(key=lambda place: place.startswith(("cabinet", "drawer")))
        words = [word for word in re.findall(r"[a-z]+", goal) if word not in FILLER.split()]
        target, destination = words[0], words[-1]
        self.delivered = []
        for _ in range(2 if "two" in goal.split() else 1):
            thing, place = yield from self.search(target)
            yield from self.do(f"take {thing} from {place}")
            if destination.endswith("lamp"):
                lamp, _ = yield from self.search(destination)
                yield f"use {lamp}"
                return
            for verb, appliance in self.APPLIANCES:
                if verb in goal.split():
                    yield from self.do(f"go to {appliance} 1")
                    yield from self.do(f"{verb} {thing} with {appliance} 1")
            yield from self.visit(f"{destination} 1")
            older = any(command.startswith("put") for command in self.observation.commands or ())
            wording = "put {} in/on {} 1" if older else "move {} to {} 1"
            yield from self.do(wording.format(thing, destination))
            self.delivered.append(thing)

    def do(self, command):
        reply = yield command
        while not reply.startswith("You ") and self.chance(0.75):
            reply = yield command
        return reply

    def visit(self, place):
        reply = yield from self.do(f"go to {place}")
        return (yield from self.do(f"open {place}")) if "is closed" in reply else reply

    def search(self, kind):
        for place in list(self.places):
            for thing in re.findall(rf"\b{kind} \d+", (yield from self.visit(place))):
                if thing not in self.delivered:
                    self.places.sort(key=lambda other: other != place)
                    return thing, place
        raise GiveUp


AGENTS = {
    "WithSolver": [ResendingClerk, GullibleClerk, ImpatientClerk],
    "WithoutSolver": [CountingGardener, LiteralGardener, SuggestibleGardener],
}
