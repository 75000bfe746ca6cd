import pytest

from frameworks.drivers import DRIVERS, JaxDriver, load_driver


@pytest.fixture(params=DRIVERS)
def driver(request):
    """PyTorch, or JAX with 64-bit types, on a device."""
    driver = load_driver(request.param)
    if not isinstance(driver, JaxDriver):
        yield driver
        return
    driver.jax.config.update("jax_enable_x64", True)
    with driver.jax.default_device(driver.device):
        yield driver
    driver.jax.config.update("jax_enable_x64", False)


@pytest.fixture
def written(monkeypatch):
    """The address of each array that a kernel is given to write to."""
    from warpfuse.adapters import torch_eager

    addresses, call = [], torch_eager.call

    def recording(op, inputs, options, out=None):
        addresses.extend(x.data_ptr() for x in op.written(inputs, out))
        return call(op, inputs, options, out)

    monkeypatch.setattr(torch_eager, "call", recording)
    return addresses


@pytest.fixture
def planned(monkeypatch):
    """For each plan that a sparse matrix builds and keeps, whether it is the transposed one."""
    from warpfuse.sparse.pattern import Pattern

    built, build = [], Pattern._build_and_keep

    def recording(pattern, transpose):
        built.append(transpose)
        return build(pattern, transpose)

    monkeypatch.setattr(Pattern, "_build_and_keep", recording)
    return built
