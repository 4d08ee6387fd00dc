"""Friendship from co-occurrence: section 4.1.4 of the HUBS paper, with an automatic threshold.

Each module reads only those before it:

* `options`: the `[friendship]` settings.
* `visits`: who was where and when. This is stored; all counts follow from it.
* `totals`: a large sorted table of sums by pair of users and behaviour.
* `meetings`: the pairs that one day's visits make, really and by chance.
* `counts`: those pairs summed over the horizon.
* `threshold`: how much evidence tells friends from strangers.
* `graph`: the present friendships, and their history.
* `operator`: what happens when a day closes.
"""

from operators.friendship.operator import Friendship

__all__ = ["Friendship"]
