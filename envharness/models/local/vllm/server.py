"""The program that holds a vLLM engine. It may run in another Python, so it imports none of ours.

It reads requests, a line of JSON each, from the socket whose descriptor it is given. A tensor is
such a line and then its bytes. It ends at its first error, or when the socket closes.
"""

import contextlib
import json
import os
import socket
import sys
import traceback
from collections.abc import Iterator
from typing import Any


class Server:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._adapter: Any = None

    def start(self, options: dict[str, Any]) -> str:
        import vllm

        self._llm = vllm.LLM(**options)
        return str(vllm.__version__)

    def load_weights(self, count: int) -> None:
        # Not the model's own `load_weights`: some kernels keep their weights in another layout.
        self._llm.collective_rpc(
            "reload_weights", kwargs={"weights_iterator": self._tensors(count)}
        )
        self._forget_prefixes()

    def _tensors(self, count: int) -> Iterator[tuple[str, Any]]:
        import torch

        for _ in range(count):
            name, dtype, shape = json.loads(self._stream.readline())
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
            if self._stream.readinto(tensor.view(-1).view(torch.uint8).numpy()) < tensor.nbytes:
                raise EOFError(f"{name} was cut short.")
            yield name, tensor

    def load_adapter(self, folder: str) -> None:
        from vllm.lora.request import LoRARequest

        number = self._adapter.lora_int_id if self._adapter else 0
        if number:
            self._llm.llm_engine.remove_lora(number)
        # vLLM takes a number that it has seen to mean the same weights.
        self._adapter = LoRARequest(f"policy-{number + 1}", number + 1, folder)
        self._llm.llm_engine.add_lora(self._adapter)
        self._forget_prefixes()

    def _forget_prefixes(self) -> None:
        if not self._llm.reset_prefix_cache():
            raise RuntimeError("It kept the cache of the old weights.")

    def generate(self, prompts: list[list[int]], settings: list[dict[str, Any]]) -> list[Any]:
        """Each one's tokens, their log-probabilities, and how much of its prompt was cached."""
        from vllm import SamplingParams

        results = self._llm.generate(
            [{"prompt_token_ids": prompt} for prompt in prompts],
            [SamplingParams(logprobs=0, detokenize=False, ignore_eos=True, **s) for s in settings],
            lora_request=self._adapter,
            use_tqdm=False,
        )
        answers = []
        for result in results:
            tokens, tables = list(result.outputs[0].token_ids), result.outputs[0].logprobs
            logprobs = [table[token].logprob for token, table in zip(tokens, tables, strict=True)]
            answers.append((tokens, logprobs, result.num_cached_tokens or 0))
        return answers

    def sleep(self) -> None:
        # Level 1 keeps the weights in main memory. An adapter's base is never sent again.
        self._llm.sleep(level=1)

    def wake_up(self, part: str) -> None:
        self._llm.wake_up(tags=[part])


def serve(stream: Any) -> None:
    def answer(**message: Any) -> None:
        stream.write(json.dumps(message).encode() + b"\n")
        stream.flush()

    server = Server(stream)
    try:
        while line := stream.readline():
            method, arguments = json.loads(line)
            answer(result=getattr(server, method)(**arguments))
    except Exception as error:
        traceback.print_exc()
        with contextlib.suppress(OSError):
            answer(error=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)  # A compiler that outlived us would hold it open.
    serve(connection.makefile("rwb"))
    sys.stdout.flush()
    os._exit(0)  # vLLM's threads must not keep the GPU.
