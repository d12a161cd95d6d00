"""The loop that repairs labels while it learns from them."""
