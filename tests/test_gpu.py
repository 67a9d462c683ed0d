import jax
import pytest

import rrjax


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX found no GPU")
def test_a_gpu_agrees_with_the_cpu_reference():
    from benchmarks import matched_cases
    from benchmarks.speed import gpu

    datasets = matched_cases.paper(64)
    fits = {method: rrjax.fit_many(datasets, method) for method in ("full", *gpu.METHODS)}
    exact, *sampled = (row["gap"] for row in gpu.check_against_reference(datasets, fits).rows)
    assert exact < 1e-6
    assert max(sampled) < 1.5
