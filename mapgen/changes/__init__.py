"""What changed between two flights, decided from the pixels of both."""
