from envharness import Rules


class ChattyUser(Rules):
    """The user's requests are buried in small talk.

    remarks: how many stand around each of the user's messages.
    """

    defaults = {"remarks": 2}
    REMARKS = (
        "Sorry, it has been a long day.",
        "A colleague of mine had something like this last year, and it took weeks.",
        "I am writing from a train, so bear with me.",
        "I was going to ask about something else too, but never mind that.",
        "My old provider did all of this quite differently.",
        "I hope that I am explaining this properly.",
        "Someone told me to cancel everything and start again, but I would rather not.",
        "By the way, the new logo looks nice.",
    )

    def filter_observation(self, observation, state):
        if observation.speaker != "user":
            return observation
        parts = self.rng.sample(self.REMARKS, min(len(self.REMARKS), self.params["remarks"]))
        parts.insert(self.rng.randint(0, len(parts)), observation.text)
        return observation.model_copy(update={"text": "\n".join(parts)})
