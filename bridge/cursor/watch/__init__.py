"""The parts of `LiveReader`: each remembers one kind of thing, and reports what has changed in it."""
