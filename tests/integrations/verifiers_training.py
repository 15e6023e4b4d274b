"""A program that plays a group as prime-rl does: on verifiers' env server, with its train client.

Its argument is the address of a token server. It prints each trace's training rows.
"""

import asyncio
import json
import sys

from verifiers.v1.configs.client import TrainClientConfig
from verifiers.v1.serve.client import EnvClient
from verifiers.v1.serve.server import EnvServer
from verifiers.v1.types import SamplingConfig
from verifiers.v1.utils.loaders import load_taskset, resolve_env_config


async def main(url, rollouts):
    config = resolve_env_config({"taskset": {"id": "rigged-stacks", "curriculum": "c.jsonl"}})
    taskset = load_taskset(config.taskset)
    assert not taskset.bounded
    task = next(iter(taskset))
    server = EnvServer(config, "tcp://127.0.0.1:0")
    serving, envs = asyncio.create_task(server.run()), EnvClient(server.address)
    model = TrainClientConfig(base_url=url, api_key_var="NO_KEY", renderer={"name": "qwen3"})
    try:
        for _ in range(int(rollouts)):
            episode = await envs.run(model, "./model", SamplingConfig(), task.data.model_dump())
            [trace] = episode.traces
            rows = [[branch.token_ids, branch.sampled_mask] for branch in trace.branches]
            errors = [error.message for error in trace.errors]
            rewards = {name: reward.score for name, reward in trace.rewards.items()}
            print(
                json.dumps({"ok": episode.ok, "errors": errors, "rewards": rewards, "rows": rows})
            )
    finally:
        await envs.close()
        serving.cancel()
        await serving


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
