"""Run hooks. Start at `runners`, which takes an event through the `chain`."""
