"""A program that has SkyRL's own dataset and generator play a group, and prints the result.

Its arguments are a curriculum's file, and the scripts as JSON. The inference engine is a stand-in,
which sends the tokens of those scripted replies.
"""

import asyncio
import itertools
import json
import sys
import typing

import typing_extensions

import envharness as eh
import tests.integrations.buttons  # noqa: F401
from envharness.integrations.to_skyrl import register_skyrl


class ScriptedEngine:
    def __init__(self, tokenizer, scripts):
        self.tokenizer, self.scripts = tokenizer, list(map(iter, scripts))

    async def generate(self, request, model):
        reply = next(self.scripts[int(request["session_ids"][0].rpartition("_")[2])])
        tokens = self.tokenizer.encode(reply + self.tokenizer.eos_token)
        return {"responses": [reply], "response_ids": [tokens], "stop_reasons": ["stop"]}

    async def finish_session(self, session):
        pass


def main(curriculum, scripts):
    typing.TypedDict = typing_extensions.TypedDict  # SkyRL's trainer is written for Python 3.12.
    from datasets import Dataset
    from skyrl.train.config import GeneratorConfig, SkyRLGymConfig
    from skyrl.train.dataset import PromptDataset
    from skyrl.train.generators.base import TrajectoryID
    from skyrl.train.generators.skyrl_gym_generator import SkyRLGymGenerator
    from transformers import AutoTokenizer

    register_skyrl(curriculum)
    Dataset.from_list(eh.task_rows(curriculum)).to_parquet("train.parquet")
    tokenizer = AutoTokenizer.from_pretrained("model")
    prompt, env_class, extras, uid = PromptDataset("train.parquet", tokenizer, 512, num_workers=1)[
        0
    ]
    config = GeneratorConfig(batched=False, max_input_length=4000)
    config.sampling_params.logprobs = None
    engine = ScriptedEngine(tokenizer, scripts)
    group = {
        "prompts": [prompt for _ in scripts],
        "env_classes": [env_class for _ in scripts],
        "env_extras": [dict(extras) for _ in scripts],
        "trajectory_ids": [TrajectoryID(uid, number) for number in range(len(scripts))],
    }
    output = asyncio.run(
        SkyRLGymGenerator(config, SkyRLGymConfig(), engine, tokenizer).generate(group)
    )
    rows = zip(output["response_ids"], output["loss_masks"], strict=True)
    return {
        "texts": tokenizer.decode(output["response_ids"]),
        "trained": [tokenizer.decode(list(itertools.compress(*row))) for row in rows],
        "rewards": list(map(sum, output["rewards"])),
        "metrics": output["rollout_metrics"],
    }


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], json.loads(sys.argv[2]))))
