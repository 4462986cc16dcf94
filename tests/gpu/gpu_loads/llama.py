"""Llama at 7B in unmodified Transformers, with random weights that are made on the card."""

import hashlib
import tempfile
import time
from functools import partial

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from gpu_loads import models, swapping

SHAPE = {"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32}
LAYERS, VOCABULARY, PROMPT_TOKENS = 32, 32000, 64


def build(layers, **more):
    torch.set_default_dtype(torch.bfloat16)
    shape = SHAPE | {"num_hidden_layers": layers, "vocab_size": VOCABULARY, "use_cache": False}
    return models.built(lambda: LlamaForCausalLM(LlamaConfig(**shape, **more)))


def tokens_of(seed, *shape):
    chance = torch.Generator().manual_seed(seed)
    return torch.randint(VOCABULARY, shape, generator=chance).to(models.DEVICE)


class Model:
    def __init__(self, seed):
        self.model = build(LAYERS).eval().requires_grad_(False)
        self.reseed(seed)

    def reseed(self, seed):
        chance = torch.Generator(models.DEVICE).manual_seed(seed)
        for weights in self.model.parameters():
            if weights.dim() > 1:
                weights.normal_(0, 0.02, generator=chance)

    def answer(self, prompt):
        """A digest of the next token's logits."""
        logits = self.model(input_ids=tokens_of(prompt, 1, PROMPT_TOKENS)).logits[0, -1]
        logits = logits.float().cpu()
        assert logits.isfinite().all(), "these logits would hide a wrong weight"
        return hashlib.sha256(logits.numpy().tobytes()).hexdigest()[:16]

    def touch(self):
        self.model.lm_head.weight[0, 0].item()

    def reload(self, scratch):
        """Seconds from files that have just been written to a first answer."""
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            self.model.save_pretrained(folder)
            del self.model
            torch.cuda.empty_cache()
            began = time.monotonic()
            loaded = LlamaForCausalLM.from_pretrained(folder, device_map=models.DEVICE)
            self.model = loaded.requires_grad_(False)
            self.answer(0)
            return time.monotonic() - began


class Student:
    """As many of the layers as take half of an 80 GiB card to train. Its sums repeat exactly."""

    layers, batch, length = 18, 4, 512

    def __init__(self, seed):
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False
        self.seed, self.padding = seed, []
        self.model = build(self.layers, attn_implementation="eager").train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=True)

    def learn(self, step):
        tokens = tokens_of(self.seed + step, self.batch, self.length)
        loss = self.model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    def grow(self, mib):
        with torch.cuda.stream(torch.cuda.Stream()):  # or it would take what a step has cached
            self.padding.append(torch.empty(mib << 20, dtype=torch.uint8, device=models.DEVICE))


Chat = partial(swapping.Chat, Model)
Answering = partial(swapping.Answering, Model)
Learning = partial(swapping.Learning, Student)
