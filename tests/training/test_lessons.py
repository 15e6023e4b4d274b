import math
from collections import Counter

import pytest
import torch

import envharness as eh
from envharness.training.lessons import lessons_in
from envharness.training.mixture import Guide
from envharness.training.objective import lesson_losses
from envharness.training.revision import Revision, settling_pace
from envharness.training.rollouts import Rollout
from envharness.training.rows import Row, Use

OLD_WIN, OLD_LOSS, NEW_WIN, NEW_LOSS, GUIDED = range(5)


def rollout(mark, task_type, won, guide=None):
    episode = eh.Episode(id="", task_type=task_type, score=eh.Score(success=won))
    return Rollout(0, episode, [Row([mark])], guide=guide)


OWN = [
    rollout(OLD_WIN, "old", True),
    rollout(OLD_LOSS, "old", False),
    rollout(NEW_WIN, "new", True),
    rollout(NEW_LOSS, "new", False),
]


def uses_beside(guide):
    [lesson] = lessons_in([*OWN, rollout(GUIDED, "new", True, guide)], seed=0)
    return Counter((row.tokens[0], row.use) for row in lesson)


def test_a_way_past_a_setback_is_learnt_beside_wins_of_any_type():
    assert uses_beside(Guide(())) == Counter(
        [(GUIDED, Use.COPY), (OLD_WIN, Use.HOLD), (NEW_WIN, Use.HOLD)]
    )


def test_a_new_type_of_task_is_learnt_beside_the_other_types_and_never_held_back_itself():
    assert uses_beside(Guide((), teaches="task")) == Counter(
        [(GUIDED, Use.COPY), (OLD_WIN, Use.HOLD), (OLD_LOSS, Use.RESTORE)]
    )


def test_checks_are_kept_for_revision_and_one_that_lost_is_left_out(tmp_path):
    check = Guide((), teaches="check")
    guided = [rollout(GUIDED + number, "new", number < 11, check) for number in range(12)]
    assert not lessons_in([*OWN, *guided], seed=0)
    revision = Revision()
    assert (revision.keep("check", OWN + guided), revision.keep("thrift", guided)) == (11, 0)
    steps = revision.steps("check", 50, seed=0)
    assert [len(step) for step in steps] == [6, 5]
    assert {row.tokens[0] - GUIDED for step in steps for row in step} == {*range(11)}
    revision.save(tmp_path)
    assert Revision(tmp_path).steps("check", 50, seed=0) == steps


def test_a_revision_of_version_1_opens(tmp_path):
    wins = {"check": [[([5, 6], [1], [None])]]}
    torch.save({"version": 1, "wins": wins}, tmp_path / "revision.pt")
    row = Row([5, 6], [1], allowed=[None], use=Use.COPY)
    assert Revision(tmp_path).steps("check", 1, seed=0) == [[row]]


def test_a_win_that_the_starting_model_would_not_have_played_is_not_undone():
    def losses(chance_at_first):
        now = torch.tensor([[0.5, 0.5]] * 3).log()
        first = torch.tensor([[chance_at_first, 1 - chance_at_first]] * 3).log()
        uses = [Use.COPY, Use.HOLD, Use.RESTORE]
        return lesson_losses(uses, (now[:, 0], now), (first[:, 0], first)).loss.tolist()

    copied, held, restored = losses(0.9)
    assert copied == pytest.approx(math.log(2)) and held == restored > 0
    _, held, restored = losses(0.01)
    assert held == 0 < restored


def test_checks_are_copied_ever_more_gently_at_the_end_of_any_round():
    paces = [settling_pace(update, range(20, 30)) for update in range(20, 30)]
    assert paces == [1] * 7 + [0.75, 0.5, 0.25]
