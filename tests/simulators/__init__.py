"""What only tests and benchmarks need: rigs, the kill soak, and more of a scripted Cursor than the demo's."""
