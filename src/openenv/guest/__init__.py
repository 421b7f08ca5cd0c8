"""What runs beside a benchmark: in its own interpreter, or else in the worker.

These files need only Python 3.8 and NumPy 1.17. Of this project they import only ``saving``,
``errors`` and ``_hints``, which need no more.
"""
