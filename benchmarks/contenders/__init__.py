"""Each cache, called as its users would call it. A module's `INTERFACES` names its classes."""
