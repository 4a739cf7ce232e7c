"""Where a run's experience comes from: simulators or logs."""
