"""A conversation with one choice in it, for the tests of other people's trainers."""

from typing import ClassVar, Literal

import envharness as eh

ASK, CLOSING = "Which one?", "Done."


class Buttons(eh.ToolEnv):
    """To win, press the button that `wins` and no other, and then say that it is done."""

    system_prompt, max_steps = "Press one button.", 6
    presses: ClassVar[list] = []
    open_now = 0

    def __init__(self, wins="red", breaks=None):
        self.wins, self.breaks, self.is_open = wins, breaks, False

    def tasks(self):
        return ["first", "second"]

    def start(self, task, seed):
        Buttons.open_now += not self.is_open
        self.is_open, self.pressed, self.draw = True, [], (task, seed)
        return eh.ScriptedUser(["Press a button.", "You choose."])

    @eh.tool
    def press(self, colour: Literal["red", "blue"], times: int | None = None) -> str:
        """Press a button."""
        Buttons.presses.append((*self.draw, colour))
        if colour == self.breaks:
            raise OSError("The button is stuck.")
        self.pressed.append(colour)
        return "Click."

    def score(self):
        return self.pressed == [self.wins] and self.agent_messages()[-1:] == [CLOSING]

    def close(self):
        Buttons.open_now, self.is_open = Buttons.open_now - self.is_open, False


def written_call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def press(colour):
    return written_call("press", f'{{"colour": "{colour}"}}')


def chatml_tokenizer(texts=()):
    """With Qwen's marks. Each stretch of `texts` between two marks becomes one token."""
    import re

    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tags = [f"<{end}{tag}>" for tag in ("tool_call", "tool_response", "think") for end in ("", "/")]
    marks = "|".join(map(re.escape, special + tags))
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split("\n", "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([part for text in texts for part in re.split(marks, text)], trainer)
    core.add_tokens(tags)
    return PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token=special[0], eos_token=special[2], padding_side="left"
    )
