"""A simulated campus whose truth is known, for demos, benchmarks and checking models.

It is built in layers, each of which reads only those before it:

* `calendar`: terms and weather.
* `students`: who the students are, their classes and their friends.
* `habits`: what each of them decides to do on each day.
* `routine`: when and where they do it, as events.
* `outcomes`: the grades, loans and aid levels that follow.
"""

from habitus.simulator.campus import LABEL, Campus, simulate

__all__ = ["LABEL", "Campus", "simulate"]
