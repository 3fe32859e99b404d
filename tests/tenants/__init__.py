"""What a tenant can write, and what it must not be able to do with it."""
