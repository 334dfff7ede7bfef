"""Running the relay and bridges under systemd, launchd or Windows' Task Scheduler."""
