"""TRL's own GRPOTrainer takes real updates, on a tiny model that was taught to press any button."""

import copy
import gc
import json
from collections import Counter

import pytest

import envharness as eh
from tests.integrations.buttons import ASK, CLOSING, Buttons, chatml_tokenizer, press, written_call

pytestmark = pytest.mark.integration
pytest.importorskip("trl", reason="the train extra is not installed")

import torch  # noqa: E402
from trl import GRPOConfig, GRPOTrainer  # noqa: E402
from trl.chat_template_utils import qwen3_instruct_2507_chat_template as TEMPLATE  # noqa: E402

from envharness.training.recipe import Scratch  # noqa: E402
from envharness.training.scratch import new_model  # noqa: E402


@pytest.fixture(autouse=True)
def afresh(monkeypatch):
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    gc.collect()  # It closes the episodes that other tests left halfway.
    monkeypatch.setattr(Buttons, "presses", [])
    monkeypatch.setattr(Buttons, "open_now", 0)


def with_template(tokenizer):
    tokenizer.chat_template = TEMPLATE
    return tokenizer


@pytest.fixture(scope="module")
def blank():
    return with_template(chatml_tokenizer())


def begun(inputs, row=0):
    """An environment as TRL resets it, with its tools by name, and its prompt."""
    row = inputs["train_dataset"][row]
    env = inputs["environment_factory"][row.pop("environment")]()
    row["prompt"][-1]["content"] += env.reset(**row)
    return (
        env,
        {tool.__name__: tool for tool in vars(env).values() if callable(tool)},
        row["prompt"],
    )


def reward(inputs, env, text, is_whole=True):
    tokenizer = inputs["processing_class"]
    tokens = tokenizer.encode(text + tokenizer.eos_token * is_whole)
    [verifier], last = inputs["reward_funcs"], {"role": "assistant", "content": text}
    return verifier([env], [[last]], [tokens], log_metric=lambda *_: None)[0]


@pytest.fixture(scope="module")
def taught(blank):
    """A model, its tokenizer, and a function that gives a model's chance of pressing red."""
    _, tools, prompt = begun(eh.to_trl(Buttons(), blank))

    def shown(colour):
        turns = [
            ("assistant", written_call("respond", json.dumps({"text": ASK}))),
            ("tool", "You choose."),
            ("assistant", press(colour)),
            ("tool", "Click."),
            ("assistant", CLOSING),
        ]
        chat = [*prompt, *({"role": role, "content": text} for role, text in turns)]
        return blank.apply_chat_template(chat, tools=list(tools.values()), tokenize=False)

    texts = [shown("red"), shown("blue")]
    tokenizer = with_template(chatml_tokenizer(texts))
    rows = torch.tensor(tokenizer(texts)["input_ids"])
    [[choice]] = (rows[0] != rows[1]).nonzero()
    torch.manual_seed(0)
    model = new_model(Scratch(width=32, layers=2, heads=2), tokenizer, 512)
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(200):
        optimiser.zero_grad()
        model(rows, labels=rows).loss.backward()
        optimiser.step()

    def chance_of_red(model):
        return model(rows[:1, :choice]).logits[0, -1].softmax(-1)[rows[0, choice]].item()

    assert 0.4 < chance_of_red(model) < 0.6
    return model, tokenizer, chance_of_red


def train(source, taught, tmp_path, steps):
    model, tokenizer, _ = taught
    config = GRPOConfig(
        tmp_path,
        max_steps=steps,
        num_generations=8,
        per_device_train_batch_size=16,
        max_completion_length=80,
        learning_rate=0.03,
        optim="sgd",  # Adam would shake every weight alike, and so small a model forgets its form.
        top_p=0.8,  # So that it keeps to the form that it was taught.
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        lr_scheduler_type="constant",
    )
    trainer = GRPOTrainer(copy.deepcopy(model), args=config, **eh.to_trl(source, tokenizer))
    trainer.train()
    assert Buttons.open_now == 0
    return trainer


@pytest.mark.slow
@pytest.mark.parametrize("wins", ["red", "blue"])
def test_the_model_learns_whichever_button_the_verifier_wants(wins, taught, tmp_path):
    curriculum = eh.Curriculum(Buttons(wins), mastered=1, path=tmp_path / "c.jsonl")
    trainer = train(curriculum, taught, tmp_path, steps=8)
    red = taught[2](trainer.model)
    assert (red if wins == "red" else 1 - red) > 0.65
    assert list(Counter(each[:2] for each in Buttons.presses).values()) == [8] * 16
    won = sum(colour == wins for *_, colour in Buttons.presses)
    logs = trainer.state.log_history[:8]
    assert sum(log["rewards/success/mean"] for log in logs) * 16 == pytest.approx(won)
    assert all(log["env/steps"] == 3 for log in logs)
    events = map(json.loads, curriculum.path.read_text().splitlines())
    assert (curriculum.groups, sum(sum(e.get("outcomes", [])) for e in events)) == (16, won)


@pytest.mark.slow
def test_an_error_is_not_a_loss_and_teaches_nothing(taught, tmp_path):
    trainer = train(Buttons(breaks="blue"), taught, tmp_path, steps=1)
    errors = sum(colour == "blue" for *_, colour in Buttons.presses)
    assert 0 < errors < 16 and trainer.state.log_history[0]["env/left_out"] == errors / 16
    assert all(map(torch.equal, trainer.model.parameters(), taught[0].parameters()))


def test_the_model_is_shown_the_envs_own_schemas_and_system_prompt(blank):
    _, tools, prompt = begun(eh.to_trl(Buttons(), blank))
    text = blank.apply_chat_template(prompt, tools=list(tools.values()), tokenize=False)
    assert json.dumps(Buttons().list_tools()[0].parameters) in text
    assert text.startswith("<|im_start|>system\nPress one button.")
    assert prompt[1:] == [{"role": "user", "content": "Press a button."}]


@pytest.mark.parametrize(("is_whole", "expected"), [(True, 1), (False, 0)])
def test_the_last_message_is_played_unless_it_was_cut_off(blank, is_whole, expected):
    env, tools, _ = begun(inputs := eh.to_trl("tests.integrations.buttons:Buttons", blank))
    assert tools["press"](colour="green").startswith("Error")
    assert tools["press"](colour="red") == "Click."
    assert reward(inputs, env, CLOSING, is_whole) == expected and Buttons.open_now == 0


def test_a_command_env_is_one_tool_and_keeps_its_step_limit(blank, lakes):
    env, tools, _ = begun(inputs := eh.to_trl(lakes, blank, tasks=["near"]))
    assert list(tools) == ["step"] and "over" in tools["step"](command="right")
    assert reward(inputs, env, "I won.") == 1
    env, tools, _ = begun(inputs := eh.to_trl(lakes / "far.yaml", blank))
    replies = [tools["step"](command="up") for _ in range(9)]
    assert ["Trop raide" in reply for reply in replies] == [True] * 8 + [False]
    assert reward(inputs, env, "") == 0


class Workshop(Buttons):
    """Each task has tools of its own, and `later` gains one."""

    def __init__(self, tasks):
        super().__init__()
        self.names = tasks

    def tasks(self):
        return self.names

    def list_tools(self):
        task = self.draw[0]
        names = {"odd": ["reset", "get-all"], "later": ["new"] * len(self.pressed)}.get(task, [])
        return [*super().list_tools(), *(eh.Tool(name=name) for name in names)]


def test_each_task_is_offered_its_own_tools(blank):
    inputs = eh.to_trl(Workshop(["odd", "plain"]), blank)
    offered = {tuple(begun(inputs, row)[1]) for row in range(2)}
    assert offered == {("press", "reset", "get-all", "respond"), ("press", "respond")}


def test_tools_that_the_sample_missed_are_an_error_that_names_the_cure(blank):
    env = Workshop(["odd", *map(str, range(60))])
    with pytest.raises(eh.InputError, match="tools_vary=True"):
        inputs = eh.to_trl(env, blank)
        for row in range(61):
            begun(inputs, row)
    assert len(eh.to_trl(env, blank, tools_vary=True)["environment_factory"]) == 2


def test_a_loss_for_want_of_a_later_tool_is_left_out(blank):
    env, tools, _ = begun(inputs := eh.to_trl(Workshop(["later"]), blank))
    assert '"new"' in tools["press"](colour="blue")
    assert reward(inputs, env, CLOSING) is None


def test_a_template_without_tools_is_replaced_only_if_it_is_chatml(blank):
    tokenizer = copy.deepcopy(blank)
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    with pytest.raises(eh.InputError, match="shows tool calls"):
        eh.to_trl(Buttons(), tokenizer)
    tokenizer.chat_template = f"<|im_start|>{tokenizer.chat_template}<|im_end|>"
    assert eh.to_trl(Buttons(), tokenizer)["processing_class"].chat_template == TEMPLATE


def test_several_processes_need_a_curriculum_with_a_file(blank, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(eh.InputError, match="through its file"):
        eh.to_trl(eh.Curriculum(Buttons()), blank)
