"""InfoNCE in linear memory, and the mining behind its corrections."""
