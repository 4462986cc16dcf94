"""Well-known models with random weights, in bf16. Each waits for the card once a step."""

import itertools

import torch

from gpuwarden.bench.loads.loops import ClosedLoop
from gpuwarden.bench.loads.pytorch import open_device

DEVICE = "cuda"


def built(make):
    open_device()
    # cuDNN would compile its attention anew for each length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device(DEVICE):
        model = make().bfloat16()
    torch.cuda.empty_cache()
    return model


class Trainer(ClosedLoop):
    def __init__(self, settings, make):
        super().__init__(settings)
        self.model = built(make).train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=True)

    def learn(self, loss):
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


class Tune(Trainer):
    """GPT-2 on batches of changing length. Work is tokens, which a step's time follows.

    So that it fills the card on a slow host too, it has eight layers of the widest kind,
    and it waits for each step only when the next is queued.
    """

    unit = "tokens"
    batch = 24
    lengths = (512, 320, 448, 384)  # The longest first, so that the others reuse its memory.

    def __init__(self, settings):
        from transformers import GPT2Config, GPT2LMHeadModel

        config = GPT2Config(use_cache=False, n_layer=8, n_embd=1600, n_head=25)
        super().__init__(settings, lambda: GPT2LMHeadModel(config))
        shapes = [(self.batch, length) for length in self.lengths]
        batches = [torch.randint(config.vocab_size, shape, device=DEVICE) for shape in shapes]
        self.batches = itertools.cycle(batches)
        self.queued = torch.cuda.Event(), 0
        for _ in range(len(batches) + 1):  # Each length has kernels of its own to load.
            self.step()
        self.drain()

    def step(self):
        tokens = next(self.batches)
        self.learn(self.model(input_ids=tokens, labels=tokens).loss)
        done, work = self.queued
        self.queued = torch.cuda.current_stream().record_event(), tokens.numel()
        done.synchronize()
        return work

    def drain(self):
        torch.cuda.synchronize()
        self.queued = torch.cuda.Event(), 0


class Vision(Trainer):
    """ViT-B, with each batch copied from the host."""

    batch = 128

    def __init__(self, settings):
        from torchvision.models import vit_b_16

        super().__init__(settings, vit_b_16)
        self.images = torch.randint(256, (self.batch, 3, 224, 224), dtype=torch.uint8).pin_memory()
        self.labels = torch.randint(1000, (self.batch,), device=DEVICE)
        for _ in range(2):
            self.step()

    def step(self):
        images = self.images.to(DEVICE, non_blocking=True).bfloat16() / 255
        self.learn(torch.nn.functional.cross_entropy(self.model(images), self.labels))
        torch.cuda.current_stream().synchronize()
        return 1


class Decoder(ClosedLoop):
    """Llama at 3B with no graphs, so it is bound by its launches. A step is one token of a batch.

    The batch is as large as makes it fill about half of an H200 on a slow host.
    """

    unit = "tokens"
    batch, new_tokens = 768, 16
    layers, vocabulary = 28, 128256

    def __init__(self, settings):
        from transformers import LlamaConfig, LlamaForCausalLM

        super().__init__(settings)
        config = LlamaConfig(
            vocab_size=self.vocabulary,
            hidden_size=3072,
            intermediate_size=8192,
            num_hidden_layers=self.layers,
            num_attention_heads=24,
            num_key_value_heads=8,
            tie_word_embeddings=True,
        )
        torch.set_default_dtype(torch.bfloat16)  # Or it would take 13 GB more while it is built.
        self.model = built(lambda: LlamaForCausalLM(config)).eval().requires_grad_(False)
        self.prompt = torch.randint(self.vocabulary, (self.batch, 1), device=DEVICE)
        self.tokens = self.generate()
        for _ in range(self.new_tokens):
            self.step()

    def generate(self):
        while True:
            tokens, cache = self.prompt, None
            for _ in range(self.new_tokens):
                answer = self.model(input_ids=tokens, past_key_values=cache, use_cache=True)
                tokens, cache = answer.logits[:, -1:].argmax(-1), answer.past_key_values
                yield tokens.cpu()

    def step(self):
        next(self.tokens)
        return 1
