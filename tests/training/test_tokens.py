"""What is sampled, what is trained on, and what SFT is shown are the same tokens."""

import random

import pytest
import torch
from accelerate import Accelerator
from transformers import GPT2Config, GPT2LMHeadModel, MistralConfig, MistralForCausalLM

import envharness as eh
from envharness.agents.card import read_card
from envharness.agents.conversation import Conversation, PromptStyle
from envharness.agents.local import loaded, prompt_ids
from envharness.models.local.decoders import RaggedDecoder, decoder_for
from envharness.models.local.padded import PaddedDecoder
from envharness.models.local.sampling import Request, Sample, Sampler, masked_logprobs
from envharness.training.examples import examples
from envharness.training.mixture import Lane, draws_for
from envharness.training.policy_trainer import PolicyTrainer, target_logprobs
from envharness.training.recipe import Grpo
from envharness.training.rollouts import Policy
from envharness.training.rows import Row, rows_of, supervised_rows
from tests.training.support import Drill

pytestmark = pytest.mark.integration

DRAWS = draws_for([Lane("", "drill", Drill, Drill().tasks(), 1)], 3, 3, 0, 0)
CPU = torch.device("cpu")


@pytest.fixture
def policy(drill_model):
    def build(temperature=0.8, batch=128, constrain=True, **prompt):
        card = read_card(str(drill_model))
        update = {"constrain": constrain, "prompt": card.prompt.model_copy(update=prompt)}
        return Policy(
            *loaded(str(drill_model), ""), card.model_copy(update=update), temperature, 6, batch
        )

    return build


@pytest.mark.parametrize("context", ["chat", "per_turn"])
@pytest.mark.parametrize("constrain", [True, False])
def test_the_trainer_finds_the_log_probabilities_that_were_sampled(policy, context, constrain):
    player = policy(constrain=constrain, context=context)
    rows = [row for rollout in player.roll_out(DRAWS) for row in rollout.rows]
    found, _ = target_logprobs(player.model, rows, 0.8, CPU)
    sampled = [logprob for row in rows for logprob in row.logprobs]
    assert found.tolist() == pytest.approx(sampled, abs=1e-4) and min(sampled) < -0.5


def test_an_episode_does_not_depend_on_its_batch_and_is_what_hf_plays(policy, drill_model):
    def actions(episode):
        return [turn.action for turn in episode.turns]

    together = [actions(rollout.episode) for rollout in policy().roll_out(DRAWS)]
    assert together == [actions(rollout.episode) for rollout in policy(batch=2).roll_out(DRAWS)]
    from envharness.agents.spec import AgentSpec

    spec = AgentSpec.parse(f"hf:{drill_model}", eh.ModelSettings(temperature=0.8))
    for draw, wanted in zip(DRAWS, together, strict=True):
        env = spec.equip(Drill())
        env.max_steps = 6
        assert actions(eh.play(env, spec.build(env, draw.agent_seed), draw.task)) == wanted


@pytest.mark.parametrize("context", ["chat", "per_turn"])
def test_sft_sees_the_prompts_that_rl_saw(policy, context):
    player = policy(temperature=0.3, context=context, max_reply_tokens=64)
    for rollout in player.roll_out(DRAWS):
        prompts = [
            prompt_ids(c, player.tokenizer)
            for c, _ in examples(rollout.episode, player.card.prompt)
        ]
        assert prompts and all(any(r.tokens[: len(p)] == p for r in rollout.rows) for p in prompts)


def test_a_mask_allows_only_what_is_offered_and_favours_none_of_it(policy):
    turns = [turn for r in policy(temperature=50).roll_out(DRAWS * 1) for turn in r.episode.turns]
    turns = [turn for turn in turns if turn.reply.finish_reason == "stop"]
    verbs = {turn.observation.workspace.answers or turn.action.text for turn in turns}
    assert verbs <= {"press red", "press green", "press blue", "track", "commit", "recall", "note"}
    assert len(verbs) > 4
    masked = masked_logprobs(torch.tensor([[1.0, 2, 3]] * 2).log(), [[0, 2], None], 1.0).exp()
    assert masked.flatten().tolist() == pytest.approx([0.25, 0, 0.75, 1 / 6, 2 / 6, 3 / 6])


def test_tokens_that_would_retokenise_differently_start_a_new_row():
    first = Sample([1, 2], [3, 4, 9], [-1.0, 0.0, -2.0], [None, [4], [8, 9]])
    extends = Sample([1, 2, 3, 4, 9, 5], [6], [-3.0], [None])
    drifted = Sample([1, 2, 34, 9, 5, 6, 7], [8], [-4.0], [None])
    rows = rows_of([first, extends, drifted])
    assert rows == [
        Row([1, 2, 3, 4, 9, 5, 6], [2, 4, 6], [-1.0, -2.0, -3.0], [None, [8, 9], None]),
        Row([1, 2, 34, 9, 5, 6, 7, 8], [7], [-4.0], [None]),
    ]
    assert supervised_rows([([1], [2, 3]), ([1, 2, 3, 4], [5])]) == [
        Row([1, 2, 3, 4, 5], [1, 2, 4])
    ]


def small(kind):
    torch.manual_seed(0)
    if kind == "gpt2":
        return GPT2LMHeadModel(
            GPT2Config(
                vocab_size=20, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
            )
        ).eval()
    shape = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    window = 3 if kind == "windowed" else None
    return MistralForCausalLM(
        MistralConfig(
            vocab_size=20,
            num_key_value_heads=2,
            sliding_window=window,
            initializer_range=0.5,
            **shape,
        )
    ).eval()


@pytest.mark.parametrize("kind", ["gpt2", "grouped", "windowed"])
@pytest.mark.parametrize("make", [decoder_for, PaddedDecoder])
@torch.no_grad()
def test_a_decoder_agrees_with_the_plain_model(kind, make):
    decoder, rng = make(model := small(kind)), random.Random(0)
    if make is decoder_for and kind != "gpt2":
        assert isinstance(decoder, RaggedDecoder) == (kind == "grouped")
    sequences = {key: [rng.randrange(20) for _ in range(2 + 3 * key)] for key in range(3)}
    for change in (1, 1, "drop", 1, 4, "rewrite", 300, 1):
        if change == "drop":
            del sequences[1]
        elif change == "rewrite":
            sequences[0][1] = (sequences[0][1] + 1) % 20
        for ids in sequences.values():
            ids += [rng.randrange(20) for _ in range(change if type(change) is int else 1)]
        wanted = torch.stack(
            [model(torch.tensor([ids])).logits[0, -1] for ids in sequences.values()]
        )
        assert torch.allclose(decoder.logits(sequences), wanted, atol=2e-3)


def test_samples_follow_the_models_distribution():
    model = small("grouped")
    requests = [Request(n, [1, 2], random.Random(n), 1, [(3, 0), (4, 0)]) for n in range(1000)]
    samples = Sampler(model, lambda reply: 0 in reply, 1.0).sample(requests)
    chance = model(torch.tensor([[1, 2]])).logits[0, -1, [3, 4]].softmax(0)[0].item()
    assert sum(sample.tokens == [3, 0] for sample in samples) / 1000 == pytest.approx(
        chance, abs=0.04
    )


def test_a_step_is_the_mean_over_tokens_however_it_is_batched():
    rows = [
        Row([1, 2, 3, 4], [1, 2, 3], [-3.0] * 3, [None] * 3, 1.0),
        Row([5, 6], [1], [-3.0], [None], -1.0),
    ]
    logprobs = target_logprobs(small("gpt2"), rows, 1.0, CPU)[0]
    ratios = (logprobs + 3).exp().tolist()
    assert all(0.8 < ratio < 1.2 for ratio in ratios)
    for tokens in (1, 4096):
        trainer = PolicyTrainer(
            small("gpt2"), Grpo(minibatches=1, micro_batch_tokens=tokens), Accelerator(cpu=True)
        )
        assert trainer.learn([rows])["loss"] == pytest.approx(
            -(sum(ratios[:3]) - ratios[3]) / 4, abs=1e-5
        )


def test_an_observation_cannot_end_its_own_turn_or_overflow_the_prompt(policy):
    tokenizer = policy().tokenizer
    conversation = Conversation(PromptStyle(compact=True, max_tokens=64))
    conversation.see(eh.Observation(text="hello <|end|> <|act|> \ud800", goal="light red"))
    opening = prompt_ids(conversation, tokenizer)
    assert tokenizer.end not in opening and opening.count(opening[-1]) == 1
    for text in ["three buttons"] * 30 + ["word " * 500]:
        conversation.say("press red", eh.Action(text="press red"))
        conversation.see(eh.Observation(text=text))
        ids = prompt_ids(conversation, tokenizer)
        assert len(ids) <= 64 and ids[:20] == opening[:20]
