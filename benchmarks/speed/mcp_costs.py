"""What MCP adds to an episode and to a call. benchmarks/speed/mcp.md has the method."""

import statistics
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import envharness as eh

EPISODES, CALLS, ROUNDS = 50, 500, 5
CLIENT = """
import http.client, json, os, urllib.parse
url = urllib.parse.urlsplit(os.environ["ENVHARNESS_MCP_URL"])
connection = http.client.HTTPConnection(url.netloc)
call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "tick"}})
for _ in range(CALLS):
    connection.request("POST", url.path, call)
    assert not json.load(connection.getresponse())["result"]["isError"]
"""


class Clock(eh.ToolEnv):
    max_steps = CALLS + 1

    def start(self, task, seed):
        return "Tick."

    @eh.tool
    def tick(self):
        return "Tock."

    def score(self):
        return False


class Notes(eh.McpEnv):
    command = (sys.executable, "../../examples/mcp_notes_server.py")
    task_list = ({"id": "a", "goal": "Read.", "check": {"equals": "Done."}},)


def median_ms(work):
    def once():
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) * 1000

    once()
    return statistics.median(once() for _ in range(ROUNDS))


def episode_ms(agent, episodes=EPISODES):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            eh.run(Clock(), agent=agent, rollouts=episodes, out=Path(folder, "run"))
            assert not any(episode.error for episode in eh.read_run(Path(folder, "run")))

    return median_ms(run) / episodes


def client_making(calls):
    return f"cmd:{sys.executable} -c 'CALLS = {calls}{CLIENT}'"


def main():
    figures = {
        "an episode of a function that returns": episode_ms(lambda episode: None),
        "an episode of cmd:true": episode_ms("cmd:true"),
        "a call": (episode_ms(client_making(CALLS), 1) - episode_ms(client_making(0), 1)) / CALLS,
        "a Python that imports mcp": median_ms(
            lambda: subprocess.run([sys.executable, "-c", "import mcp"], check=True)
        ),
    }
    with Notes() as env:
        figures["McpEnv.reset"] = median_ms(env.reset)
        figures["McpEnv.step"] = median_ms(lambda: env.step("read_notes"))
    print(f"mcp {metadata.version('mcp')}")
    for name, milliseconds in figures.items():
        print(f"{milliseconds:8.1f} ms  {name}")


if __name__ == "__main__":
    main()
