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
