"""What may be stored or shown: who holds a value, and which values identify a person."""
