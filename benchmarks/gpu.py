"""One generation at the first paper's scale, with its XGBoost on the GPU and then on the CPU.

python benchmarks/gpu.py [--device cpu] [--population N]

The rows are NSL-KDD's. On the CPU, XGBoost scores with its own library, on every core.
"""

import argparse
import time

import torch
from harness import Report
from row_sets import kdd_task

from stillwell.core.errors import StillwellError
from stillwell.surrogates.columns import checked
from stillwell.surrogates.eda import Classify, Distribution, pick_device
from stillwell.surrogates.evolve import prepare
from stillwell.surrogates.mixture import Mixture
from stillwell.surrogates.published import Independent
from stillwell.surrogates.settings import PAPER_SCALE, Evolution


def generation_s(distribution: Distribution, classify: Classify, settings: Evolution) -> float:
    start = time.perf_counter()
    distribution.evolve(classify, settings)
    distribution.uniform(1).item()  # waits for the device to finish
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--population", type=int, default=PAPER_SCALE.population)
    options, report = parser.parse_args(), Report()
    try:
        device = pick_device(options.device)
    except StillwellError as error:
        parser.error(str(error))
    selection = options.population * PAPER_SCALE.selection // PAPER_SCALE.population
    changes = vars(options) | {"selection": selection, "generations": 1}
    settings, task = Evolution(**PAPER_SCALE.model_dump() | changes), kdd_task()
    fitted, runs = task.fit("xgboost"), (settings.seeds, len(task.classes))
    on_device = fitted.tensors.to(device)

    def on_cpu(rows: torch.Tensor) -> torch.Tensor:
        return torch.tensor(fitted.predict(rows.cpu().numpy()), device=device)

    distributions = {
        "as published": Independent(*checked(task.train.rows, task.sizes), runs, device, 0),
        "ours": Mixture(
            *prepare(on_device, task.train.rows, task.sizes, settings), settings, device, 0
        ),
    }
    for name, distribution in distributions.items():
        generation_s(distribution, on_device, settings)  # the first also warms the device up
        fast, slow = (generation_s(distribution, one, settings) for one in (on_device, on_cpu))
        report.figure(f"{name}: a generation on {device}", f"{fast:.2f} s")
        report.figure(f"  scored on {torch.get_num_threads()} CPU threads", f"{slow:.2f} s")
        report.figure("  ratio", f"{slow / fast:.1f}", "at least 50", slow >= 50 * fast)
    if device.type == "cuda":
        peak_gb = torch.cuda.max_memory_allocated() / 1e9
        report.figure(f"peak memory on {torch.cuda.get_device_name()}", f"{peak_gb:.1f} GB")
    report.finish()


if __name__ == "__main__":
    main()
