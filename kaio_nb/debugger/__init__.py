"""Steps through a few blocks of a launch on the simulator, forwards and back.

memory    the arrays as the source declares them, and writes that can be undone
recorder  cuts a run into steps, one for each line that some threads run together
playback  the scheduler, which pauses, and can put two accesses in either order
timeline  keeps the latest steps, and replays from the start to reach earlier ones
steps     one step as users see it, and `stepping` the search for another
scenes    a finding's short account, and that of a loop that does not end
"""

from kaio_nb.debugger.stepping import Debugger
from kaio_nb.debugger.steps import Access, Step

__all__ = ["Access", "Debugger", "Step"]
