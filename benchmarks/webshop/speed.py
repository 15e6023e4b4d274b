"""CPU time to be ready, and steps a second. Run it in a fresh process.

python benchmarks/webshop/speed.py
"""

import random
import time


def steps_a_second(env, plays):
    """Resets are timed too."""
    started = time.process_time()
    for task, actions in plays:
        env.reset(task)
        for action in actions:
            env.step(action)
    return sum(len(actions) for _, actions in plays) / (time.process_time() - started)


def main():
    import envharness as eh

    env = eh.make("webshop", split="all")
    env.step(env.reset().commands[0])
    print(f"From the interpreter's start to the first results: {time.process_time():.2f} s")

    from envharness.envs.webshop import reward, terms

    tasks = random.Random(0).sample(env.tasks(), 2000)
    episodes = [eh.play(env, env.scripted_agent(0, {}), task) for task in tasks]
    scripted = [(each.task, [turn.action.text for turn in each.turns]) for each in episodes]
    # No two are alike, so none is remembered.
    searches = [(each.task, [f"search[{each.first.goal} {each.task}]"]) for each in episodes]
    for name, plays in (("The scripted agent's actions", scripted), ("Only searches", searches)):
        for cache in (env._catalog.search, reward.meets, reward.is_similar, terms._term):
            cache.cache_clear()
        print(f"{name}: {steps_a_second(env, plays):,.0f} steps a second")


if __name__ == "__main__":
    main()
