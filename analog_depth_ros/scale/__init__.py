"""From the model's unit to a steady one, and from there to metres."""
