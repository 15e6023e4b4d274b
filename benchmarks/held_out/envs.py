"""Two small deterministic envs: a tool env with a solver, and a command env without one."""

import random

import envharness as eh

TASKS = 60
PAGE = 3
CAN = 10
SURNAMES = "Adler Bose Costa Diaz Eze Frey Gill Haas Ito Jung Kaya Lund Moss Nair Orr Park".split()
CROPS = "basil chard fennel kale leeks mint peppers sorrel".split()


class WithSolver(eh.ToolEnv):
    """An airline's desk, where each passenger of a delayed flight is owed one voucher."""

    max_steps = 30

    def tasks(self):
        return [f"case-{number:02}" for number in range(TASKS)]

    def start(self, task, seed):
        self._flight, self._tariff, self._passengers = _draw_case(task)
        self.vouchers = []
        self.issued = 0
        self.closed = False
        return (
            f"Flight {self._flight} was delayed. Give each passenger who boarded exactly one "
            "voucher, of the amount that the tariff sets for their cabin. Then close the case."
        )

    @eh.tool
    def get_tariff(self) -> dict:
        """Read the voucher's amount for each cabin, in euros."""
        return {"tariff": self._tariff}

    @eh.tool
    def list_passengers(self, cursor: int = 0) -> dict:
        """Read a page of the manifest. Only next_cursor: null marks the end."""
        if not 0 <= cursor < len(self._passengers):
            raise eh.ToolError(f"there is no page at cursor {cursor}.")
        end = cursor + PAGE
        return {
            "passengers": self._passengers[cursor:end],
            "next_cursor": end if end < len(self._passengers) else None,
        }

    @eh.tool
    def list_vouchers(self) -> dict:
        """List the vouchers that are valid in this case."""
        return {"vouchers": self.vouchers}

    @eh.tool
    def issue_voucher(self, passenger: str, amount: int) -> dict:
        """Issue a new voucher to a passenger, by their id."""
        if all(person["id"] != passenger for person in self._passengers):
            raise eh.ToolError(f"there is no passenger {passenger} on this flight.")
        if amount <= 0:
            raise eh.ToolError("the amount must be positive.")
        self.issued += 1
        voucher = {"voucher": f"V{self.issued}", "passenger": passenger, "amount": amount}
        self.vouchers.append(voucher)
        return {"issued": voucher}

    @eh.tool
    def void_voucher(self, voucher: str) -> dict:
        """Cancel a voucher, by its id."""
        kept = [each for each in self.vouchers if each["voucher"] != voucher]
        if len(kept) == len(self.vouchers):
            raise eh.ToolError(f"there is no valid voucher {voucher}.")
        self.vouchers = kept
        return {"voided": voucher}

    @eh.tool
    def close_case(self) -> dict:
        """Finish. The vouchers are then sent out."""
        self.closed = True
        self.end_episode()
        return {"closed": True}

    def expected_calls(self, task):
        _, tariff, passengers = _draw_case(task)
        return [
            "get_tariff()",
            *(f"list_passengers(cursor={at})" for at in range(0, len(passengers), PAGE)),
            *(
                f'issue_voucher(passenger="{passenger}", amount={amount})'
                for passenger, amount in _owed(tariff, passengers)
            ),
            "close_case()",
        ]

    def score(self):
        given = sorted((each["passenger"], each["amount"]) for each in self.vouchers)
        owed = sorted(_owed(self._tariff, self._passengers))
        return eh.Score(success=self.closed and given == owed)


def _draw_case(task):
    """Return a task's flight number, tariff and manifest."""
    rng = random.Random(task)
    economy = rng.randrange(30, 95, 5)
    tariff = {
        "economy": economy,
        "premium": economy + rng.randrange(20, 60, 5),
        "business": economy + rng.randrange(80, 160, 5),
    }
    count = rng.randint(5, 7)
    boarded = rng.sample(range(count), rng.randint(3, count - 1))
    numbers, names = rng.sample(range(100, 1000), count), rng.sample(SURNAMES, count)
    passengers = [
        {
            "id": f"P{numbers[seat]}",
            "name": names[seat],
            "cabin": rng.choice(["economy", *tariff]),
            "boarded": seat in boarded,
        }
        for seat in range(count)
    ]
    return f"NX{rng.randint(100, 999)}", tariff, passengers


def _owed(tariff, passengers):
    return [(each["id"], tariff[each["cabin"]]) for each in passengers if each["boarded"]]


class WithoutSolver(eh.Env):
    """A greenhouse, where the beds on a worksheet must be watered to an exact moisture."""

    max_steps = 36
    no_effect_text = "Nothing comes of it."
    state_doc = (
        "beds: the crop in each bed, by the bed's name. at: the bed where the agent stands, or "
        "null at the door. cans: how many cans have been poured. signed: whether it signed off."
    )
    goal = (
        "Bring each bed on the worksheet to exactly its moisture, and leave the other beds as "
        f"they are. Then sign off. Watering adds {CAN} points, and draining removes {CAN}."
    )

    def tasks(self):
        return [f"round-{number:02}" for number in range(TASKS)]

    def reset(self, task=None, seed=0):
        rng = random.Random(self.resolve_task(task))
        self.beds = {f"bed {n}": crop for n, crop in enumerate(rng.sample(CROPS, 5), start=1)}
        self.moisture = {bed: rng.randint(18, 55) for bed in self.beds}
        self.listed = sorted(rng.sample(list(self.beds), rng.randint(2, 3)))
        self.wanted = dict(self.moisture)
        for bed in self.listed:
            self.wanted[bed] += CAN * rng.randint(1, 5 - len(self.listed))
        self.at, self.cans, self.signed, self.steps_taken = None, 0, False, 0
        self.text = "You are at the door of the greenhouse, with a can, a probe and a worksheet."
        return self.observe()

    def step(self, action):
        refused = action.text not in self._commands()
        self.text = self.no_effect_text if refused else self._carry_out(action.text)
        return eh.Step(
            observation=self.observe(),
            reward=float(self.score().success),
            terminated=self.signed,
            truncated=self.count_step(),
            refused=refused,
        )

    def observe(self):
        return eh.Observation(text=self.text, goal=self.goal, commands=self._commands())

    def state(self):
        return {"beds": dict(self.beds), "at": self.at, "cans": self.cans, "signed": self.signed}

    def score(self):
        return eh.Score(success=self.signed and self.moisture == self.wanted)

    def _commands(self):
        at_bed = ["probe soil", "water bed", "drain bed"] if self.at else []
        return ["read worksheet", *(f"go to {bed}" for bed in self.beds), *at_bed, "sign off"]

    def _carry_out(self, command):
        if command == "read worksheet":
            lines = "; ".join(f"{bed} to {self.wanted[bed]}%" for bed in self.listed)
            return f"The worksheet says: {lines}."
        if command == "probe soil":
            return f"The probe in {self.at} reads {self.moisture[self.at]}%."
        if command == "water bed":
            self.moisture[self.at] += CAN
            self.cans += 1
            return f"You pour a can over {self.at}."
        if command == "drain bed":
            if self.moisture[self.at] < CAN:
                return f"No more water runs from {self.at}."
            self.moisture[self.at] -= CAN
            return f"You let some water out of {self.at}."
        if command == "sign off":
            self.signed = True
            return "You sign the worksheet and leave."
        self.at = command.removeprefix("go to ")
        return f"You are at {self.at}, planted with {self.beds[self.at]}."
