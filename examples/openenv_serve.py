"""Serve a stack to OpenEnv's client, then wrap the remote env in a layer. Needs `.[openenv]`."""

from openenv.core import GenericEnvClient

import envharness as eh


class NoDeleting(eh.Rules):
    def filter_action(self, action, state):
        return eh.Blocked("Deleting is switched off.") if action.name == "delete" else action


with eh.Setup(eh.make("migration"), ["wait"]) as stack, eh.serve(stack, port=0) as server:
    with GenericEnvClient(base_url=server.url).sync() as client:
        print(client.reset(task="train-0007", seed=1).observation["goal"][:70])
        result = client.step({"name": "submit", "args": {}})
        print(result.done, result.observation["score"])

    with NoDeleting(eh.make("openenv", url=server.url)) as remote:
        remote.reset("train-0007", seed=1)
        print(remote.step('delete(table="customers")').observation.text)
