"""Stack Setup, Rules and Link on the embedded env, then save, check and play the stack."""

import envharness as eh


class NoDeleting(eh.Rules):
    def filter_action(self, action, state):
        return eh.Blocked("Rows cannot be deleted here.") if action.name == "delete" else action


env = eh.make("migration")
env = eh.Setup(env, ['read_legacy(table="plans")'])
env = NoDeleting(env)
env = eh.Link(env, eh.make("migration", split="test"))
print(env)

eh.save(env, "stack.yaml")
print("Problems:", eh.check("stack.yaml").problems)

result = eh.run(stack="stack.yaml", agent="scripted", tasks=3, out="runs/layers")
print(
    f"The scripted agent won {result.successes} of {result.episodes}, with {result.errors} errors."
)
