"""Several devices. test_devices.py starts the processes that run the on_* modules."""
