"""The parts of `LiveReader`: each remembers one kind of thing, and tells what has changed in it."""
