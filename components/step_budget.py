from envharness import Rules


class StepBudget(Rules):
    """The episode is cut short, so that no step can be wasted. The agent is told at the start.

    steps: how many actions reach the env.
    """

    defaults = {"steps": 20}

    def on_reset(self, state):
        self.used = 0
        self.told = False

    def modify_transition(self, action, step, state):
        self.used += 1
        out_of_steps = self.used >= self.params["steps"] and not step.terminated
        return step.model_copy(update={"truncated": True}) if out_of_steps else step

    def filter_observation(self, observation, state):
        if self.told:
            return observation
        self.told = True
        notice = f"You have {self.params['steps']} steps."
        return observation.model_copy(update={"text": f"{observation.text}\n{notice}"})
