"""Times training and generation on Andon's PyTorch device, beside PyTorch's CUDA.

    ./dev bench torch_device [--jobs gpt2 ...] [--inductor] [--json FILE] [--publish]

Weights are random, guards are on, and results are checked against CUDA's. Registering a device
changes the whole process, so each contender runs in one of its own. With `--small`, which only
shows that all this runs, the peer is PyTorch's CPU where there is no CUDA.
"""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from report import Results, Row, add_output_options, write_outputs

Figures = dict[str, Any]

PEERS = {"eager": "eager CUDA", "inductor": "Inductor"}
PROMPT, NEW_TOKENS = 512, 64


class Contender:
    def __init__(self, name: str, small: bool) -> None:
        self.name = name
        #: Tiny sizes, which only show that the benchmark runs.
        self.small = small
        if name == "andon":
            import andon.torch

            self.device = andon.torch.device("vulkan")
        else:
            self.device = torch.device("cpu" if small and not torch.cuda.is_available() else "cuda")
        self.module = getattr(torch, self.device.type)

    def compile(self, function: Any, cuda_graphs: bool = False) -> Any:
        if self.name == "eager":
            return function
        mode = "reduce-overhead" if cuda_graphs and self.name == "inductor" else None
        return torch.compile(function, backend=self.name, mode=mode)

    def seconds(self, work: Callable[[], Any], calls: int = 1) -> float:
        self.module.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        self.module.synchronize()
        return (time.perf_counter() - start) / calls

    def median(self, work: Callable[[], Any], rounds: int = 7, calls: int = 1) -> float:
        return statistics.median(self.seconds(work, calls) for _ in range(rounds))

    def peak_mib(self) -> float:
        """With what the allocator has cached, and for Andon with its scratch memory."""
        if self.name == "andon":
            return self.module.memory_stats().peak_total / 2**20
        return torch.cuda.max_memory_reserved() / 2**20


def train(who: Contender, model: Any, optimiser: Any, batch: dict[str, Any]) -> Figures:
    run, losses = who.compile(model), []

    def step() -> None:
        with torch.autocast(who.device.type, torch.bfloat16):
            loss = run(**{name: x.to(who.device) for name, x in batch.items()}).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())

    first = who.seconds(step)
    step()
    return {"ms": who.median(step) * 1e3, "first": first, "MiB": who.peak_mib(), "check": losses}


def gpt2(who: Contender) -> Figures:
    import transformers

    sizes = {"n_layer": 1, "n_embd": 24, "vocab_size": 99} if who.small else {}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False, **sizes))
    model.loss_type = "ForCausalLM"  # Otherwise it logs a warning, which breaks the graph.
    ids = torch.randint(model.config.vocab_size, (2, 32) if who.small else (8, 512))
    optimiser = torch.optim.AdamW(model.to(who.device).train().parameters(), 1e-4, fused=True)
    return train(who, model, optimiser, {"input_ids": ids, "labels": ids})


def resnet(who: Contender) -> Figures:
    import transformers

    sizes = {"depths": [1], "hidden_sizes": [8], "embedding_size": 4} if who.small else {}
    config = transformers.ResNetConfig(
        num_labels=1000, problem_type="single_label_classification", **sizes
    )
    model = transformers.ResNetForImageClassification(config).to(who.device).train()
    count, side = (4, 16) if who.small else (64, 224)
    pixels, labels = torch.randn(count, 3, side, side), torch.randint(1000, (count,))
    optimiser = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, fused=True)
    batch = {"pixel_values": pixels.to(who.device), "labels": labels}
    return train(who, model, optimiser, batch)


def attention(who: Contender) -> Figures:
    shape = (1, 2, 160, 64) if who.small else (1, 32, 4096, 64)
    *operands, gradient = (torch.randn(shape).bfloat16().to(who.device) for _ in range(4))
    operands = [x.requires_grad_() for x in operands]
    run = who.compile(lambda q, k, v: F.scaled_dot_product_attention(q, k, v))

    def both() -> Any:
        return torch.autograd.grad(run(*operands), operands, gradient)

    check = [x for each in both() for x in each[0, -1, -1, :8].float().mul(50).tolist()]
    figures = {"ms": who.median(both, calls=3) * 1e3, "check": check}
    if who.name == "andon":
        import andon.torch

        with andon.torch.explaining() as explanation:
            both()
        figures["MiB"] = sum(plan["scratch_bytes"] for plan in explanation.plans) / 2**20
    return figures


def bert(batch: int, tokens: int, who: Contender) -> Figures:
    import transformers

    small = {"num_hidden_layers": 1, "hidden_size": 48, "intermediate_size": 64, "vocab_size": 99}
    config = transformers.BertConfig(**small if who.small else {})
    model = transformers.BertModel(config, add_pooling_layer=False).half().eval().to(who.device)
    ids = torch.randint(config.vocab_size, (2, 16) if who.small else (batch, tokens)).to(who.device)
    run = who.compile(lambda x: model(x).last_hidden_state, cuda_graphs=True)
    with torch.no_grad():
        for _ in range(3):  # A CUDA graph is captured on the third call.
            check = run(ids)[-1, -1, :16].tolist()
        return {"ms": who.median(lambda: run(ids), rounds=25) * 1e3, "check": check}


def generate(who: Contender) -> Figures:
    import transformers

    width, layers, words = (64, 1, 99) if who.small else (2048, 16, 128256)
    config = transformers.LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
        eos_token_id=None,
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).half().eval()
    model.to_empty(device=who.device).tie_weights()
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(who.device)
    # Both devices get the same weights, from a small stock of random numbers.
    stock = (torch.randn(1_000_003) * 0.02).half().to(who.device)
    for i, x in enumerate(model.parameters()):
        values = stock.repeat(x.numel() // len(stock) + 2)[i * 999 :][: x.numel()]
        x.data.copy_(values.view(x.shape) + (x.ndim == 1))
    options = {"do_sample": False, "pad_token_id": 0, "disable_compile": who.name == "eager"}
    if who.name == "andon":
        options["compile_config"] = transformers.CompileConfig(backend="andon", mode=None)
        options["compile_config"]._compile_all_devices = True  # type: ignore[attr-defined]
    ids = torch.randint(words, (1, PROMPT)).to(who.device)
    cache = transformers.StaticCache(config, max_cache_len=PROMPT + NEW_TOKENS + 2)

    def run(count: int, **more: Any) -> Any:
        cache.reset()
        return model.generate(ids, past_key_values=cache, max_new_tokens=count, **options, **more)

    first = who.seconds(lambda: run(4))
    # Random weights give near ties, so the checked step is told which token to read.
    forced = {"sequence_bias": [[[7], 1e4]]}
    logits = run(2, output_logits=True, return_dict_in_generate=True, **forced).logits
    check = [x for each in logits for x in each[0, :8].tolist()]
    short, long = (who.median(lambda n=n: run(n), rounds=3) for n in (2, NEW_TOKENS + 2))  # type: ignore[misc]
    return {"tokens/s": NEW_TOKENS / (long - short), "first": first, "check": check}


def small_op(who: Contender) -> Figures:
    x = torch.ones(4, 64).to(who.device)
    check = [(x + x).sum().item()]
    return {"µs": who.median(lambda: x + x, calls=200) * 1e6, "check": check}


@dataclasses.dataclass
class Job:
    measure: Callable[[Contender], Figures]
    name: str
    unit: str
    #: How far the checked numbers may be from CUDA's. Dropout's masks differ between the devices.
    tolerance: float


JOBS = {
    "gpt2": Job(gpt2, "GPT-2 small, 8x512, bf16 autocast, dropout, fused AdamW", "ms", 0.05),
    "resnet": Job(resnet, "ResNet-50, batch 64, bf16 autocast, fused SGD", "ms", 0.05),
    "attention": Job(attention, "attention, both passes, 32 heads x 4,096, depth 64", "ms", 0.05),
    "bert": Job(partial(bert, 1, 128), "BERT-base in f16, forward, 1x128", "ms", 0.05),
    "bert_batch": Job(partial(bert, 32, 512), "BERT-base in f16, forward, 32x512", "ms", 0.05),
    "generate": Job(generate, "generate, Llama 3.2 1B's shape in f16, after 512", "tokens/s", 0.05),
    "op": Job(small_op, "one eager op: an addition of 4 x 64", "µs", 0),
}


def in_a_process(job: str, contender: str, small: bool) -> Figures:
    command = [sys.executable, __file__, "--jobs", job, "--only", contender, *["--small"] * small]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(printed.splitlines()[-1])  # Libraries print there too.


def rows_of(name: str, peers: list[str], small: bool) -> list[Row]:
    job, own, rows = JOBS[name], in_a_process(name, "andon", small), []
    for peer in peers:
        theirs = in_a_process(name, peer, small)
        checks = (torch.tensor(figures["check"]) for figures in (own, theirs))
        torch.testing.assert_close(*checks, rtol=job.tolerance, atol=job.tolerance)
        groups = {job.unit: "On the device", "MiB": "Peak memory", "first": "A first call"}
        for key in (key for key in groups if key in own and key in theirs):
            unit = "s" if key == "first" else key
            rows.append(Row(groups[key], job.name, unit, own[key], theirs[key], PEERS[peer]))
    if name == "attention":
        rows.append(Row("Scratch memory", job.name, "MiB", own["MiB"]))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--inductor", action="store_true", help="time it too, which takes minutes")
    parser.add_argument("--only", choices=["andon", *PEERS], help="print one's figures, as JSON")
    parser.add_argument("--small", action="store_true", help="try tiny sizes")
    add_output_options(parser)
    arguments = parser.parse_args()
    if arguments.small and arguments.publish:
        parser.error("the figures of --small are not for publishing")
    if arguments.only:
        who = Contender(arguments.only, arguments.small)
        for job in arguments.jobs:
            torch.manual_seed(0)
            print(json.dumps(JOBS[job].measure(who)), flush=True)
        return
    if not torch.cuda.is_available() and not arguments.small:
        parser.error("PyTorch finds no CUDA device to compare with; try --only andon, or --small")
    name = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU"
    command = f"./dev bench torch_device{' --inductor' * arguments.inductor} --publish"
    results = Results("torch_device", f"{name}, beside PyTorch {torch.__version__}.", command)
    for job in arguments.jobs:
        peers = list(PEERS) if arguments.inductor and job != "op" else ["eager"]
        for row in rows_of(job, peers, arguments.small):
            print(row, flush=True)
            results.rows.append(row)
        if arguments.json:  # So that a job that fails, or runs out of time, loses no other's rows.
            results.save(arguments.json)
    write_outputs(results, arguments)


if __name__ == "__main__":
    main()
