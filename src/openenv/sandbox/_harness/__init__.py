"""What runs in the grader's two confined interpreters.

These modules are sent to them as code. They import nothing else of this package, and at first
next to nothing of the standard library, since starting is most of what grading costs.
"""
