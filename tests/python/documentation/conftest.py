from frameworks.conftest import driver  # noqa: F401
