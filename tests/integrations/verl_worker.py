"""A program that has verl's own dataset and agent-loop worker play rows, and saves the batches.

The model's server is a stand-in, which sends the tokens of scripted replies.
"""

import asyncio
import json
import sys
from pathlib import Path

import verl
from datasets import Dataset
from hydra import compose, initialize_config_dir
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.protocol import DataProto
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn
from verl.workers.rollout.replica import TokenOutput


class ScriptedServer:
    """Each new rollout takes the next script."""

    def __init__(self, tokenizer, scripts):
        self.tokenizer, self.scripts, self.playing = tokenizer, iter(scripts), {}

    async def generate(self, request_id, prompt_ids, sampling_params):
        if request_id not in self.playing:
            self.playing[request_id] = enumerate(next(self.scripts), 1)
        version, reply = next(self.playing[request_id])
        tokens = self.tokenizer.encode(reply)
        fields = {"min_global_steps": version, "max_global_steps": version}
        return TokenOutput(token_ids=tokens, log_probs=[-1.0] * len(tokens), extra_fields=fields)


async def played(case):
    """One group, on the first of the case's rows."""
    settings = [
        "actor_rollout_ref.model.path=model",
        "actor_rollout_ref.rollout.name=vllm",
        "actor_rollout_ref.rollout.agent.agent_loop_config_path=" + case["loop"],
        "data.max_prompt_length=2000",
        "data.max_response_length=400",
        "data.filter_overlong_prompts=false",
        *case["settings"],
    ]
    folder = Path(verl.__file__).with_name("trainer") / "config"
    with initialize_config_dir(str(folder), version_base=None):
        config = compose("ppo_trainer", settings)
    worker = AgentLoopWorker(config, None)
    worker.llm_client = ScriptedServer(tokenizer := worker.tokenizer, case["scripts"])
    Dataset.from_list(case["rows"]).to_parquet(file := f"{case['name']}.parquet")
    row = RLHFDataset(file, tokenizer, config.data)[0] | {"uid": case["name"]}
    group = DataProto.from_single_dict(collate_fn([row] * len(case["scripts"])))
    try:
        output = await worker.generate_sequences(group)
    except Exception as error:
        return str(error)
    return [
        {
            "text": tokenizer.decode(each.batch["input_ids"][each.batch["attention_mask"] == 1]),
            "trained": tokenizer.decode(each.batch["responses"][each.batch["response_mask"] == 1]),
            "logprobs_fit": each.batch["rollout_log_probs"]
            .eq(-each.batch["response_mask"])
            .all()
            .item(),
            "reward": each.batch["rm_scores"].sum().item(),
            "steps": int(each.non_tensor_batch["steps"]),
            "versions": [each.non_tensor_batch[f"{end}_global_steps"] for end in ("min", "max")],
        }
        for each in (output[index] for index in range(len(output)))
    ]


async def main(cases):
    return {case["name"]: await played(case) for case in cases}


if __name__ == "__main__":
    Path("results.json").write_text(json.dumps(asyncio.run(main(json.loads(sys.argv[1])))))
