"""Other people's models: their code, their checkpoint files, hooks into them, and what they return.

All that `recorder.py` and `worker.py` use also runs in other environments, as `assembly.py` explains. That code needs
only torch and NumPy, and keeps to Python 3.8 and torch 1.10.
"""
