"""Whole models before and after: capture, tune, swap in, compare with float64, and time. It needs transformers.

python -m tritongemm.bench.models --out models.json
"""

from __future__ import annotations

import copy
import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import torch
import triton
import typer
from torch import Tensor

from tritongemm.core import VERSION, InputError, Problem
from tritongemm.core.files import write_atomically
from tritongemm.formats import write_shapes
from tritongemm.models.layers import restore_linears, swap_linears
from tritongemm.models.recording import capture
from tritongemm.models.warming import warm_up
from tritongemm.runtime.tables import load_table
from tritongemm.tune import tune
from tritongemm.tune.rivals import torch_tf32

MODELS = ("gpt2", "llama")
MODES = ("fp32", "tf32", "bf16", "decode")  # bf16 trains under autocast, and decode has bf16 weights
DECODED_TOKENS = 16
ERROR_FACTOR = 3  # results agree if they are no further from float64 than this many times torch's own


def build(name: str, tiny: bool) -> Any:
    """GPT-2 small, or a Llama with the layers of TinyLlama 1.1B but only eight of them. Neither has dropout."""
    import transformers

    if name == "gpt2":
        sizes = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 61} if tiny else {}
        config = transformers.GPT2Config(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, **sizes)
        return transformers.GPT2LMHeadModel(config)
    names = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size".split()
    values = (32, 64, 1, 2, 2, 64) if tiny else (2048, 5632, 8, 32, 4, 32000)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**dict(zip(names, values, strict=True))))


@dataclass
class Case:
    name: str
    mode: str
    model: Any
    tokens: Tensor

    @contextmanager
    def swapped(self, wanted: bool) -> Iterator[None]:
        if wanted:
            swap_linears(self.model, backend="triton")
        try:
            yield
        finally:
            restore_linears(self.model)

    def step(self) -> Tensor:
        """One forward and backward pass, or the decoding of some tokens one by one. Returns the logits."""
        if self.mode == "decode":
            cache, logits = None, []
            with torch.no_grad():
                for token in self.tokens[:1, :DECODED_TOKENS].split(1, 1):
                    result = self.model(token, past_key_values=cache, use_cache=True)
                    cache = result.past_key_values
                    logits.append(result.logits)
            return torch.cat(logits, 1)
        self.model.zero_grad()
        with torch_tf32(self.mode == "tf32"):
            with torch.autocast(self.tokens.device.type, torch.bfloat16, enabled=self.mode == "bf16"):
                result = self.model(self.tokens, labels=self.tokens, use_cache=False)
            result.loss.backward()
        return result.logits.detach()

    def results(self) -> dict[str, list[Tensor]]:
        found = {"logits": [self.step()]}
        return found if self.mode == "decode" else found | {"gradients": [x.grad for x in self.model.parameters()]}


def _distance(found: list[Tensor], exact: list[Tensor]) -> float:
    errors = torch.stack([(x.double() - y).norm() for x, y in zip(found, exact, strict=True)])
    return float(errors.norm() / torch.stack([y.norm() for y in exact]).norm())


def errors(case: Case) -> dict[str, dict[str, float]]:
    """The relative errors of torch's results and ours, against the same model in float64."""
    mode = "decode" if case.mode == "decode" else "fp32"
    exact, found = Case(case.name, mode, copy.deepcopy(case.model).double(), case.tokens).results(), {}
    for side in ("torch", "tritongemm"):
        with case.swapped(side != "torch"):
            found[side] = {what: _distance(values, exact[what]) for what, values in case.results().items()}
    return found


def step_times(case: Case, rounds: int) -> dict[str, list[float]]:
    """Wall-clock milliseconds of a training step with AdamW, or of one decoded token. The two sides take turns."""
    on_gpu, training = case.tokens.is_cuda, case.mode != "decode"
    optimizer = torch.optim.AdamW(case.model.parameters(), 1e-5, fused=on_gpu)
    times: dict[str, list[float]] = {"torch": [], "tritongemm": []}
    for turn in range(rounds + 1):
        for side in list(times)[:: 1 if turn % 2 else -1]:
            with case.swapped(side != "torch"):
                start = _settled_clock(on_gpu)
                logits = case.step()
                if training:
                    optimizer.step()
                times[side].append((_settled_clock(on_gpu) - start) * 1e3 / (1 if training else logits.shape[1]))
    case.model.zero_grad()
    return {side: samples[1:] for side, samples in times.items()}


def _settled_clock(on_gpu: bool) -> float:
    if on_gpu:
        torch.cuda.synchronize()
    return time.perf_counter()


def _cases(models: Sequence[str], modes: Sequence[str], shape: tuple[int, int], tiny: bool) -> Iterator[Case]:
    for name in models:
        torch.manual_seed(0)
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            model = build(name, tiny)
            tokens = torch.randint(model.config.vocab_size, shape)
        for mode in modes:
            if mode == "tf32" and not tokens.is_cuda:
                continue  # torch has no TF32 there
            yield Case(name, mode, copy.deepcopy(model).bfloat16().eval() if mode == "decode" else model, tokens)


def _tune(cases: list[Case], folder: Path, budget: float) -> dict[str, Any]:
    calls: Counter[Problem] = Counter()
    for case in cases:
        with capture() as seen:
            case.step()
        calls += seen
        case.model.zero_grad()
    torch.cuda.empty_cache()  # the tuner's workers share the GPU
    write_shapes(folder / "shapes.yaml", calls)
    start, tuned = time.perf_counter(), 0
    if budget and (tuned := int(tune(folder / "shapes.yaml", out=folder, budget=budget).winner.sum())):
        load_table(folder)
    seconds = time.perf_counter() - start
    return {"problems": len(calls), "tuned": tuned, "budget_s": budget, "seconds": seconds, "kernels": warm_up(calls)}


def _row(case: Case, rounds: int) -> dict[str, Any]:
    found, times = errors(case), step_times(case, rounds)
    return {
        "model": case.name,
        "mode": case.mode,
        "torch_ms": median(times["torch"]),
        "tritongemm_ms": median(times["tritongemm"]),
        "speedup": median(times["torch"]) / median(times["tritongemm"]),
        "agrees": all(error <= ERROR_FACTOR * found["torch"][what] for what, error in found["tritongemm"].items()),
        "errors": found,
        "samples_ms": times,
    }


def benchmark_models(
    out: Path,
    models: Sequence[str] = MODELS,
    modes: Sequence[str] = MODES,
    budget: float = 180.0,
    rounds: int = 7,
    shape: tuple[int, int] = (8, 1024),
    tiny: bool = False,
) -> dict[str, Any]:
    """Write the figures to `out` after each case, and the tuning run to a folder beside it. `shape` is the batch's."""
    if unknown := (set(models) - set(MODELS)) | (set(modes) - set(MODES)):
        raise InputError(f"{unknown.pop()!r} is none of the models {MODELS} or the modes {MODES}")
    folder = out.with_name(f"{out.stem}-tuning")
    folder.mkdir(parents=True, exist_ok=True)
    cases = list(_cases(models, modes, shape, tiny))
    figures = {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu, where no kernel runs",
        "versions": {"torch": torch.__version__, "triton": triton.__version__, "tritongemm": VERSION},
        "batch": shape,
        "tiny": tiny,
        "tuning": _tune(cases, folder, budget),
    }
    print(figures, flush=True)
    rows = figures["cases"] = []  # type: ignore[var-annotated]
    for case in cases:
        rows.append(row := _row(case, rounds))
        write_atomically(out, json.dumps(figures, indent=1) + "\n")
        times = f"torch {row['torch_ms']:8.2f} ms  tritongemm {row['tritongemm_ms']:8.2f} ms  {row['speedup']:.2f}x"
        print(f"{case.name:6}{case.mode:7}{times}  {'agrees' if row['agrees'] else 'DIFFERS'}", flush=True)
    return figures


def main(
    out: Annotated[Path, typer.Option(help="The JSON file to write.")],
    models: str = ",".join(MODELS),
    modes: str = ",".join(MODES),
    budget: Annotated[float, typer.Option(min=0, help="Seconds of tuning; 0 keeps the shipped tables.")] = 180.0,
    rounds: Annotated[int, typer.Option(min=1)] = 7,
    batch: Annotated[int, typer.Option(min=1)] = 8,
    length: Annotated[int, typer.Option(min=2, max=1024)] = 1024,
    tiny: Annotated[bool, typer.Option("--tiny", help="Toy models and batches, to try the steps out.")] = False,
) -> None:
    """Time GPT-2 and a Llama with random weights, on torch and on tritongemm. Exit with 1 if their results differ."""
    shape = (2, 8) if tiny else (batch, length)
    try:
        figures = benchmark_models(out, models.split(","), modes.split(","), budget, rounds, shape, tiny)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    raise typer.Exit(0 if all(row["agrees"] for row in figures["cases"]) else 1)


if __name__ == "__main__":
    typer.run(main)
