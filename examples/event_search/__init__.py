"""What find_event.py needs besides the filter: its inputs."""
