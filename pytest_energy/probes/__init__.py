"""One pytest test as the gate sees it: its options, marker, identity and fixture."""
