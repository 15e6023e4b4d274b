import pytest

import envharness as eh
from tests.toys import Corridor


class TextCorridor(Corridor):
    """With no tools, and a count of the steps that reach it."""

    stepped = 0

    def _see(self, text):
        self.seen = super()._see(text).model_copy(update={"tools": []})
        return self.seen

    def step(self, action):
        self.stepped += 1
        return super().step(action)


@pytest.fixture
def corridor():
    eh.register("text_corridor", TextCorridor)
    return eh.make("text_corridor")
