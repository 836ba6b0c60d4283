"""Coverage-guided fuzzing of the parsers that mm wrote. It is no part of CI.

    .venv/bin/uv pip install atheris
    .venv/bin/python -m tests.fuzz openai -max_total_time=60

With no target it lists them. Further arguments are libFuzzer's. It prints an input that fails and
saves it as `crash-*`: add that to `FINDINGS` in `test_seeds.py`, then fix it.
"""
